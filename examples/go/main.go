// Prints a user's items, one a line: go run . server|cluster URL USER
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"
)

// Two pipelined GETs are one round trip on a server, and work on a cluster too.
func readList(ctx context.Context, client redis.UniversalClient, user string) ([]string, error) {
	pipe := client.Pipeline()
	replies := []*redis.StringCmd{pipe.Get(ctx, "bpr:user:"+user), pipe.Get(ctx, "bpr:trending")}
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	for _, reply := range replies {
		value, err := reply.Bytes()
		if errors.Is(err, redis.Nil) {
			continue
		}
		var list struct{ Items []string }
		if err == nil {
			err = json.Unmarshal(value, &list)
		}
		return list.Items, err
	}
	return nil, nil
}

func connect(mode, url string) redis.UniversalClient {
	if mode == "cluster" {
		return redis.NewClusterClient(must(redis.ParseClusterURL(url)))
	}
	return redis.NewClient(must(redis.ParseURL(url)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	client := connect(os.Args[1], os.Args[2])
	defer client.Close()
	for _, item := range must(readList(context.Background(), client, os.Args[3])) {
		fmt.Println(item)
	}
}
