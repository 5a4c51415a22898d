package adopt

import (
	"net/url"
	"regexp"
	"strings"
)

// A splitDSN is a URL or a DSN, split into its password and the text on either side.
type splitDSN struct {
	before, password, after string
	// variable is the ${VARIABLE} that takes the password's place in the printed file.
	variable string
}

var variableReference = regexp.MustCompile(`^\$\{(\w+|file:[^}]+)\}$`)

// cutLogin finds the password in text[from:to], which ends with user:password@address.
// The password may be a ${VARIABLE} already.
func cutLogin(text string, from, to int, variable string) splitDSN {
	at := strings.LastIndexByte(text[:to], '@')
	if at < from {
		return splitDSN{before: text}
	}
	user, password, _ := strings.Cut(text[from:at], ":")
	if password == "" {
		return splitDSN{before: text}
	}
	l := splitDSN{text[:from] + user + ":", password, text[at:], variable}
	if match := variableReference.FindStringSubmatch(password); match != nil {
		l.password, l.variable = "", match[1]
	}
	return l
}

func bareLogin(password, variable string) splitDSN {
	l := cutLogin(":"+password+"@", 0, len(password)+2, variable)
	l.before, l.after = "", ""
	return l
}

func cutDSN(dsn string) splitDSN {
	return cutLogin(dsn, 0, max(strings.LastIndexByte(dsn, '/'), 0), "MYSQL_PASSWORD")
}

// cutURL takes a password that is percent-encoded or, failing that, as it is.
func cutURL(address string) splitDSN {
	_, rest, _ := strings.Cut(address, "://")
	l := cutLogin(address, len(address)-len(rest), len(address), "REDIS_PASSWORD")
	if decoded, err := url.PathUnescape(l.password); err == nil {
		l.password = decoded
	}
	l.password = strings.ReplaceAll(url.QueryEscape(l.password), "+", "%20")
	return l
}

// public is the setting's text without the password.
func (l splitDSN) public() string {
	if l.variable == "" {
		return plain(l.before)
	}
	return plain(l.before) + "${" + l.variable + "}" + plain(l.after)
}

// private is the setting's text to connect with.
func (l splitDSN) private() string {
	if l.password == "" {
		return l.public()
	}
	return plain(l.before + l.password + l.after)
}

// plain keeps text from being read as a variable.
func plain(text string) string { return strings.ReplaceAll(text, "${", "$${") }
