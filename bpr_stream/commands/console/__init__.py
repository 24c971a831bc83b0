"""The web console. It renders on the server, and leaves the work to `Lists.make` and the commands' own functions.

command, app, guard  start it, route its requests, and refuse those that must not be answered
shop, upkeep         hold what the screens read, and keep it ready
screens/             one module for each screen, with a template in templates/
"""
