package command

// A Storing says how a request stores whole strings that it is given.
type Storing struct {
	// Pairs has each key, followed by its value.
	Pairs [][]byte
	// IfMissing is set if it stores only under a missing key. MayNotStore is set for any other condition.
	IfMissing, MayNotStore bool
	// Done is its reply when it has stored, or empty if that depends on what the key held.
	Done string
	// HasFixedExpiry is set if it leaves the key's expiry alone, or names a moment for it.
	HasFixedExpiry bool
}

// Storing reports false for any other command, and for a request that Redis would refuse before it runs.
func (s *Spec) Storing(args [][]byte) (Storing, bool) {
	const ok, one = "+OK\r\n", ":1\r\n"
	switch hasPairs := len(args) > 2 && len(args)%2 == 1; {
	case s.Name == "set" && len(args) > 2:
		return setOptions(Storing{Pairs: args[1:3], Done: ok}, args[3:]), true
	case (s.Name == "setex" || s.Name == "psetex") && len(args) == 4 && isTTL(args[2]):
		return Storing{Pairs: [][]byte{args[1], args[3]}, Done: ok}, true
	case s.Name == "setnx" && len(args) == 3:
		return Storing{Pairs: args[1:], IfMissing: true, Done: one}, true
	case s.Name == "getset" && len(args) == 3:
		return Storing{Pairs: args[1:]}, true
	case s.Name == "mset" && hasPairs:
		return Storing{Pairs: args[1:], Done: ok}, true
	case s.Name == "msetnx" && hasPairs:
		return Storing{Pairs: args[1:], IfMissing: true}, true
	}
	return Storing{}, false
}

// isTTL reports whether Redis surely takes an amount of seconds or milliseconds as an expiry.
func isTTL(amount []byte) bool { return isAfter(amount, 0) && !isAfter(amount, 1e15) }

// setOptions leaves Done set only for the options that are known to be valid together.
func setOptions(s Storing, options [][]byte) Storing {
	expiries := 0
	for i := 0; i < len(options); i++ {
		switch option := options[i]; {
		case Is(option, "NX"):
			s.IfMissing = true
		case Is(option, "KEEPTTL"):
			s.HasFixedExpiry, expiries = true, expiries+1
		case i+1 < len(options) && IsExpiry(option, options[i+1]) && isTTL(options[i+1]):
			s.HasFixedExpiry = Is(option, "EXAT") || Is(option, "PXAT")
			i, expiries = i+1, expiries+1
		case Is(option, "GET"):
			s.Done = ""
		default:
			s.MayNotStore, s.Done = true, ""
			return s
		}
	}
	if expiries > 1 {
		s.Done = ""
	}
	return s
}
