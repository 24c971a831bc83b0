"""The trainer's writes, as Lua scripts. Each answers 'ok', 'displaced' or 'rewound'.

A full Redis refuses a script only at its first write, and only if that may take memory. So each is all or nothing,
and those that begin by deleting run even then.
"""

from bpr_stream.persist.ownership import LUA_FENCE, LUA_NOW

DEAD_LETTERS = 1000

# KEYS: head, feed, pages. ARGV: token, then the sequence that the writer has reached.
_GUARD = f"""{LUA_NOW}{LUA_FENCE}
local sequence = tonumber(redis.call('HGET', KEYS[1], 'sequence'))
if sequence < tonumber(ARGV[2]) then return 'rewound' end
if sequence > tonumber(ARGV[2]) then return 'ok' end
local following = string.format('%d', sequence + 1)
"""

# The feed past the checkpoint is void: its events will be learned again. The new entry wakes the reader.
# ARGV[3] is the owner to replace, and ARGV[5] the seconds that loading may take, with no heartbeat.
CLAIM = f"""{LUA_NOW}
local head = redis.call('HMGET', KEYS[1], 'owner', 'sequence', 'manifest')
if head[1] == ARGV[1] then return 'ok' end
if (head[1] or '') ~= ARGV[3] or (head[3] and ARGV[4] == 'new') then return 'displaced' end
local following = string.format('%d', tonumber(head[2] or 0) + 1)
redis.call('UNLINK', KEYS[2])
redis.call('XADD', KEYS[2], following .. '-0', 'owner', ARGV[1])
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'sequence', following, 'position', following)
redis.call('HSET', KEYS[1], 'heartbeat', now + tonumber(ARGV[5]))
return 'ok'
"""

HEARTBEAT = _GUARD + "redis.call('HSET', KEYS[1], 'heartbeat', now) return 'ok'"

APPEND = f"""{_GUARD}
redis.call('XADD', KEYS[2], following .. '-0', 'owner', ARGV[1], 'arrays', ARGV[3])
redis.call('HSET', KEYS[1], 'sequence', following, 'heartbeat', now)
return 'ok'
"""

PUT_PAGE = f"""{_GUARD}
redis.call('SET', KEYS[4], ARGV[3])
redis.call('SADD', KEYS[3], KEYS[4])
redis.call('HSET', KEYS[1], 'heartbeat', now)
return 'ok'
"""

# KEYS[4] is the dead letters, and the rest are the new pages, which a failover may have lost.
# ARGV[5] says to delete all other pages, and the feed: a Stream that is only trimmed keeps some of the trimmed bytes.
COMMIT = f"""{_GUARD}
local is_new = {{}}
for k = 5, #KEYS do
    if redis.call('EXISTS', KEYS[k]) == 0 then return 'rewound' end
    is_new[KEYS[k]] = true
end
if ARGV[5] == '1' then
    for _, page in ipairs(redis.call('SMEMBERS', KEYS[3])) do
        if not is_new[page] then redis.call('UNLINK', page) redis.call('SREM', KEYS[3], page) end
    end
    redis.call('UNLINK', KEYS[2])
end
for k = 6, #ARGV do redis.call('LPUSH', KEYS[4], ARGV[k]) end
redis.call('LTRIM', KEYS[4], 0, {DEAD_LETTERS - 1})
redis.call('XADD', KEYS[2], following .. '-0', 'owner', ARGV[1], 'layer', ARGV[4])
redis.call('HSET', KEYS[1], 'sequence', following, 'position', following, 'manifest', ARGV[3], 'heartbeat', now)
return 'ok'
"""

# KEYS[4] and the rest are pages to delete. ARGV[3] is the first entry of the feed to keep.
PRUNE = f"""{_GUARD}
for k = 4, #KEYS do
    redis.call('UNLINK', KEYS[k])
    redis.call('SREM', KEYS[3], KEYS[k])
end
redis.call('XTRIM', KEYS[2], 'MINID', ARGV[3])
redis.call('HSET', KEYS[1], 'heartbeat', now)
return 'ok'
"""
