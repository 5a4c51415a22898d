package fake

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/wire"
)

// A redisCommand is an entry of the command table. Its keys run from the first
// argument to lastKey, which is 0 if it has none and -1 for the end.
type redisCommand struct {
	flag          string
	lastKey, step int
	subcommands   string
}

func redisCommands() map[string]redisCommand {
	table := map[string]redisCommand{
		"get": {"readonly", 1, 1, ""}, "mget": {"readonly", -1, 1, ""}, "exists": {"readonly", -1, 1, ""}, "type": {"readonly", 1, 1, ""},
		"getex": {"write", 1, 1, ""}, "set": {"write", 1, 1, ""}, "setex": {"write", 1, 1, ""}, "mset": {"write", -1, 2, ""},
		"del": {"write", -1, 1, ""}, "incr": {"write", 1, 1, ""}, "flushall": {"write", 0, 0, ""}, "swapdb": {"write", 0, 0, ""},
		"smembers": {"readonly", 1, 1, ""}, "sinter": {"readonly", -1, 1, ""}, "sadd": {"write", 1, 1, ""},
		"watch": {"", -1, 1, ""}, "blpop": {"blocking", 1, 1, ""},
		"acl": {subcommands: "setuser deluser whoami load"}, "client": {subcommands: "id tracking pause unpause list kill unblock"}, "config": {subcommands: "set"},
	}
	for _, name := range strings.Fields("ping echo auth select multi exec discard unwatch subscribe monitor info role wait dbsize keys scan sync eval evalsha evalsha_ro eval_ro") {
		table[name] = redisCommand{}
	}
	return table
}

func commandTable() string {
	entry := func(name string, c redisCommand, subcommands ...string) string {
		fields := []string{Bulk(name), Integer(-1), Array(Bulk(c.flag)), Integer(min(c.step, 1)), Integer(c.lastKey), Integer(c.step)}
		if name == "smembers" || name == "sinter" {
			fields = append(fields, Array(Bulk("@set")))
		}
		if subcommands != nil {
			fields = append(fields, Array(), Array(), Array(), Array(subcommands...))
		}
		return Array(fields...)
	}
	var entries []string
	for name, c := range redisCommands() {
		var subcommands []string
		for _, subcommand := range strings.Fields(c.subcommands) {
			subcommands = append(subcommands, entry(name+"|"+subcommand, redisCommand{}))
		}
		entries = append(entries, entry(name, c, subcommands...))
	}
	return Array(entries...)
}

func (u *RedisUser) may(args []string) bool {
	c := redisCommands()[strings.ToLower(args[0])]
	for i := 1; i < len(args) && (i <= c.lastKey || c.lastKey < 0); i += c.step {
		if !strings.HasPrefix(args[i], u.Prefix) {
			return false
		}
	}
	return !u.ReadOnly || (c.flag != "write" && args[0] != "ACL")
}

// answer checks a command in Redis's order, and then queues or runs it.
func (c *RedisConn) answer(args []string) string {
	args[0] = strings.ToUpper(args[0])
	if script := c.redis.scripts[args[0]]; script != nil {
		if reply := script(c, args); reply != "" {
			return reply
		}
	}
	user, refusal := c.redis.users[c.User], ""
	switch {
	case args[0] == "AUTH" || args[0] == "HELLO" || args[0] == "RESET":
	case args[0] == "GET" && len(args) != 2:
		refusal = "-ERR wrong number of arguments for 'get' command\r\n"
	case user == nil:
		refusal = "-NOAUTH Authentication required.\r\n"
	case !user.may(args):
		refusal = "-NOPERM no permissions\r\n"
	case c.redis.replica && redisCommands()[strings.ToLower(args[0])].flag == "write":
		refusal = "-READONLY You can't write against a read only replica.\r\n"
	}
	switch {
	case refusal != "":
		c.aborted = true
		return refusal
	case c.queue != nil && !slices.Contains([]string{"EXEC", "DISCARD", "RESET"}, args[0]):
		c.queue = append(c.queue, args)
		return "+QUEUED\r\n"
	}
	return c.run(args)
}

func (c *RedisConn) run(args []string) string {
	switch args[0] {
	case "PING":
		return "+PONG\r\n"
	case "ECHO":
		return Bulk(args[1])
	case "COMMAND":
		if len(args) > 1 {
			return Array(string(wire.Null(false)))
		}
		return commandTable()
	case "AUTH":
		return c.logIn(append([]string{"default"}, args[1:]...)[len(args)-2:])
	case "HELLO":
		return c.hello(args)
	case "RESET":
		c.reset()
		return "+RESET\r\n"
	case "SELECT":
		c.DB, _ = strconv.Atoi(args[1])
	case "CLIENT":
		return c.client(args)
	case "ACL":
		return c.acl(args)
	case "MULTI":
		c.queue, c.aborted = [][]string{}, false
	case "EXEC", "DISCARD":
		return c.endTransaction(args[0] == "EXEC")
	case "SUBSCRIBE":
		c.listens = true
		return Array(Bulk("subscribe"), Bulk(args[1]), Integer(1))
	case "BLPOP":
		return "" // for ever
	case "WAIT":
		return Integer(0)
	case "WATCH", "UNWATCH", "CONFIG", "MONITOR":
	default:
		return c.runOnKeys(args)
	}
	return wire.OK
}

func (c *RedisConn) logIn(credentials []string) string {
	user := c.redis.users[credentials[0]]
	if user == nil || (user.Password != "" && user.Password != credentials[1]) {
		return "-WRONGPASS invalid username-password pair or user is disabled.\r\n"
	}
	c.User = credentials[0]
	return wire.OK
}

func (c *RedisConn) hello(args []string) string {
	if len(args) > 4 && args[2] == "AUTH" {
		if reply := c.logIn(args[3:5]); reply != wire.OK {
			return reply
		}
	}
	if c.User == "" {
		return "-NOAUTH HELLO must be called with the client already authenticated\r\n"
	}
	if len(args) > 1 {
		c.RESP3 = args[1] == "3"
	}
	header, role := "*10\r\n", "master"
	if c.redis.replica {
		role = "replica"
	}
	if c.RESP3 {
		header = "%5\r\n"
	}
	for _, word := range strings.Fields("server redis version 7.0.0 mode standalone role " + role) {
		header += Bulk(word)
	}
	return header + Bulk("id") + Integer(c.ID)
}

func (c *RedisConn) client(args []string) string {
	switch args[1] {
	case "ID":
		return Integer(c.ID)
	case "SETNAME":
		c.Name = args[2]
	case "GETNAME":
		return c.text(c.Name, c.Name != "")
	case "TRACKING":
		c.listens = true
	}
	return wire.OK
}

func (c *RedisConn) acl(args []string) string {
	if args[1] == "WHOAMI" {
		return Bulk(c.User)
	}
	user := c.redis.users[args[len(args)-1]]
	switch args[1] {
	case "GETUSER":
		if user == nil {
			return c.text("", false)
		}
		return Array(Bulk("keys"), Bulk("~"+user.Prefix+"*"))
	case "DELUSER":
		delete(c.redis.users, args[2])
		return Integer(1)
	case "DRYRUN":
		user = c.redis.users[args[2]]
		if user == nil {
			return "-ERR User not found\r\n"
		}
		if !user.may(args[3:]) {
			return Bulk("no permissions")
		}
	}
	return wire.OK
}

func (c *RedisConn) endTransaction(runs bool) string {
	queue := c.queue
	c.queue = nil
	switch {
	case queue == nil:
		return "-ERR EXEC without MULTI\r\n"
	case !runs:
		return wire.OK
	case c.aborted:
		return "-EXECABORT Transaction discarded because of previous errors.\r\n"
	}
	var replies []string
	for _, args := range queue {
		replies = append(replies, c.run(args))
	}
	return Array(replies...)
}

func (c *RedisConn) text(text string, found bool) string {
	if !found {
		return string(wire.Null(c.RESP3))
	}
	return Bulk(text)
}

func (c *RedisConn) runOnKeys(args []string) string {
	db := c.redis.store.Client(c.DB)
	if len(args) > 1 && db.voidBy(args) {
		return wire.OK
	}
	switch args[0] {
	case "GETEX":
		if len(args) == 4 {
			seconds, _ := strconv.Atoi(args[3])
			db.Expire(args[1], time.Duration(seconds)*time.Second)
		}
		return c.text(db.Get(args[1]))
	case "GET":
		return c.text(db.Get(args[1]))
	case "MGET":
		var values []string
		for _, key := range args[1:] {
			values = append(values, c.text(db.Get(key)))
		}
		return Array(values...)
	case "SET":
		db.Set(args[1], args[2], 0)
		return wire.OK
	case "MSET":
		for pair := range slices.Chunk(args[1:], 2) {
			db.Set(pair[0], pair[1], 0)
		}
		return wire.OK
	case "INCR":
		text, _ := db.Get(args[1])
		n, _ := strconv.Atoi(text)
		db.Set(args[1], strconv.Itoa(n+1), 0)
		return Integer(n + 1)
	case "EXISTS", "DEL":
		count := 0
		for _, key := range args[1:] {
			if _, found := db.Get(key); found {
				count++
			}
			if args[0] == "DEL" {
				db.Del(key)
			}
		}
		return Integer(count)
	case "FLUSHALL":
		c.redis.store.FlushAll()
		return wire.OK
	case "SMEMBERS", "SINTER":
		return Array() // as for missing keys; the Cache's Reread knows better
	case "DBSIZE":
		return Integer(len(db.Keys()))
	}
	return "-ERR unknown command '" + args[0] + "'\r\n"
}
