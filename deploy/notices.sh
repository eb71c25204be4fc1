#!/bin/sh
# Prints the licences of the modules that streamd links. Run it from the repository's root.
set -eu
modules=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/streamd)
printf '%s\n' "go $(go env GOROOT)" "$modules" | sort -u | while read -r module dir; do
	for file in "$dir"/LICEN[CS]E* "$dir"/COPYING* "$dir"/NOTICE*; do
		if [ -f "$file" ]; then
			printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
			cat "$file"
		fi
	done
done
