package config

// A Secret is a setting that may hold a password. It prints as a mask, so
// only an explicit conversion to string reveals it.
type Secret string

const mask = "[hidden]"

func (Secret) String() string { return mask }

// GoString masks the secret under %#v.
func (Secret) GoString() string { return mask }

// MarshalText masks the secret in JSON and in structured logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }
