package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/mcp-streamd/streamd/internal/app"
	"github.com/mcp-streamd/streamd/resume"
)

const defaultProxyAddr = "127.0.0.1:7421"

type proxyFlags struct {
	processFlags

	proxy  app.Proxy
	server serverFlags // with a config file, the defaults of its entries

	configFile, accessLog, advertise, peerSecretFile string
	check                                            bool
}

func (f *proxyFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.configFile, "config", "", "serve each entry of this `file`'s \"mcpServers\" at /NAME/mcp; SIGHUP reads it again")
	flags.BoolVar(&f.check, "check", false, "list the servers of --config, or its mistakes, and exit")
	_ = flags.SetAnnotation("check", typedOnly, nil) // the flag exists
	f.processFlags.register(flags, defaultProxyAddr)
	flags.StringVar(&f.accessLog, "access-log", "", "add a line for each call to this `file`, or to standard output with -")
	flags.BoolVar(&f.proxy.TrustForwarded, "trust-forwarded", false, "keep the X-Forwarded-* headers that a load balancer sets")
	sizeVar(flags, &f.proxy.HeaderBytes, "max-headers", 128<<10, "the most that a request's URL and headers may take together")
	flags.StringVar(&f.advertise, "advertise", "", "as a sidecar: the `URL` at which other replicas reach this one")
	flags.StringVar(&f.peerSecretFile, "peer-secret-file", "", "as a sidecar: a `file` with the secret that all replicas share")
	flags.DurationVar(&f.proxy.DrainDelay, "drain-delay", 0, "how long to go on serving, unready, before draining")
	flags.DurationVar(&f.cfg.Grace, "grace", 25*time.Second, "how long running calls get to finish at shutdown")
	f.server.register(flags)
}

// resolve checks the flags, reads the files that they name, and adds the proxy to the Config. command is what follows "--".
func (f *proxyFlags) resolve(flags *pflag.FlagSet, command []string, log *slog.Logger) (err error) {
	hasUpstream, hasCommand, hasFile := len(listed(f.server.upstreams)) > 0, len(command) > 0, f.configFile != ""
	switch {
	case hasUpstream && hasCommand, hasFile && (hasUpstream || hasCommand):
		return usage("choose one of --upstream, --config and -- COMMAND")
	case f.check && !hasFile:
		return usage("--check needs --config")
	case hasCommand && command[0] == "":
		return usage("the command after -- is empty")
	case min(f.cfg.Grace, f.proxy.DrainDelay) < 0:
		return usage("--grace and --drain-delay cannot be negative")
	case f.proxy.HeaderBytes < 1<<10 || f.proxy.HeaderBytes > 16<<20:
		return usage("--max-headers must be from 1 KiB to 16 MiB")
	case (f.advertise == "") != (f.peerSecretFile == ""):
		return usage("--advertise and --peer-secret-file go together")
	}
	if hasFile {
		f.proxy.Reload = func() ([]app.Server, error) { return f.readConfig(log) }
		f.proxy.Servers, err = f.readConfig(log)
	} else {
		f.proxy.Servers, err = f.onlyServer(flags, command, log)
	}
	if err == nil && f.advertise != "" {
		f.proxy.Sidecar, err = f.sidecar()
	}
	if err == nil && f.accessLog != "" && !f.check {
		f.proxy.AccessLog, err = f.log.accessLogger(f.accessLog)
	}
	f.cfg.Proxy = &f.proxy
	return err
}

func (f *proxyFlags) onlyServer(flags *pflag.FlagSet, command []string, log *slog.Logger) ([]app.Server, error) {
	if len(command) > 0 {
		f.server.program.config.Command, f.server.program.config.Args = command[0], command[1:]
	}
	for _, name := range f.server.inapplicable() {
		if typed(flags, name) {
			return nil, usage("--" + name + " " + f.server.whyInapplicable())
		}
	}
	// A proxy of the first release may share its environment with a daemon, whose token file that names.
	if callers := &f.server.server.Callers; callers.TokenFile != "" && !typed(flags, "tokens") && !f.server.unguarded() {
		log.Warn("STREAMD_TOKENS is taken for a daemon's, and callers are left to the upstream", "remedy", "type --tokens if the proxy is to check them")
		callers.TokenFile = ""
	}
	s, err := f.server.resolve(&f.cfg)
	return []app.Server{s}, err
}

func (f *proxyFlags) sidecar() (*app.Sidecar, error) {
	self, err := url.Parse(f.advertise)
	if err != nil || self.Hostname() == "" || self.User != nil || self.Scheme != "http" && self.Scheme != "https" {
		return nil, usage("--advertise: want this replica's own URL, such as http://10.0.0.7:7421")
	}
	secret, err := readSecret(f.peerSecretFile)
	if err != nil {
		return nil, fmt.Errorf("--peer-secret-file: %w", err)
	}
	if len(secret) < resume.MinPeerSecret {
		return nil, fmt.Errorf("--peer-secret-file: the secret is shorter than %d bytes; make one with 'openssl rand -hex 32'", resume.MinPeerSecret)
	}
	return &app.Sidecar{Advertise: *self, Secret: secret}, nil
}

// readSecret ignores what editors add to a file.
func readSecret(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	return bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\xef\xbb\xbf"))), err
}

// withoutPath is for a file whose name may be the secret itself, given by mistake.
func withoutPath(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("read its file: %w", failure.Err)
	}
	return err
}
