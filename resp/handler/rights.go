package handler

import (
	"fmt"

	"levee/guard"
	"levee/wire"
	"levee/wire/command"
)

const errNotAllKeys wire.Error = "NOPERM this user may not read all the keys of the rule"

// A rightsChecker asks Redis what one client may do.
type rightsChecker struct{ scope }

// require fails unless Redis would run a command for the client.
func (r rightsChecker) require(spec *command.Spec, args [][]byte) error {
	// The user's name alone could be that of one who was deleted and made anew.
	if err := r.batch.Route.Connect(); err != nil {
		return err
	}
	verdict, err := r.access.DryRun(r.batch.Login, spec, args)
	switch {
	case err != nil:
		return err
	case verdict.HasPrefix("$"):
		return wire.Error("NOPERM " + string(verdict.Text()))
	case verdict.HasPrefix("-ERR wrong number"):
		return errArity(spec.Name)
	case !verdict.HasPrefix("+OK"):
		return fmt.Errorf("cannot tell whether Redis allows this: %s", verdict.Text())
	}
	return nil
}

func (r rightsChecker) requireWords(words ...string) error {
	args, _ := wire.AppendArgs(nil, wire.AppendCommand(nil, words...))
	return r.require(r.batch.Handshake.Commands.Lookup(args), args)
}

// requireAllKeys fails unless Redis lets the client read all of a rule's keys.
func (r rightsChecker) requireAllKeys(rule *guard.Rule) error {
	may, err := r.access.MayReadAll(r.batch.Login.Credentials, rule)
	if err == nil && !may {
		return errNotAllKeys
	}
	return err
}

// wouldRefuse reports whether Redis says that it would refuse a write of a rule's keys.
func (r rightsChecker) wouldRefuse(c *Call, rule *guard.Rule) bool {
	spec, args := c.Spec, c.Args
	if spec.Role == command.Filter && !spec.Native && len(args) > 1 {
		// Redis judges it as the script that it runs as.
		args = [][]byte{[]byte("EVALSHA"), nil, []byte("1"), args[1]}
		spec = r.batch.Handshake.Commands.Lookup(args)
	}
	return r.access.WouldRefuse(r.batch.Login, rule.Name(), spec, args, r.batch.clock())
}

// wouldRefuseWords is wouldRefuse for a command that Levee sends in the client's name.
func (r rightsChecker) wouldRefuseWords(args ...[]byte) bool {
	return r.access.WouldRefuse(r.batch.Login, "", r.batch.Handshake.Commands.Lookup(args), args, r.batch.clock())
}
