#!/bin/sh
# Unpacks Debian's redis-server, with the libraries that this machine lacks, into $1.
set -eu
dir=$1
command -v apt-get >/dev/null || { echo "Install redis-server 7.0 or later, or Valkey's, and try again." >&2; exit 1; }

rm -rf "$dir"
mkdir -p "$dir/bin" "$dir/apt/lists/partial" "$dir/apt/archives/partial"
apt() {
	apt-get -qq -o Dir::State::Lists="$dir/apt/lists" -o Dir::Cache="$dir/apt" -o Debug::NoLocking=true "$@"
}
apt update
apt install --download-only --reinstall --no-install-recommends -y redis-tools
for deb in "$dir"/apt/archives/*.deb; do
	dpkg-deb -x "$deb" "$dir/root"
done
rm -rf "$dir/apt"

# Debian ships one program under several names, and it acts by the name it is called.
ln -s redis-check-rdb "$dir/root/usr/bin/redis-server"
cat >"$dir/wrapper" <<'END'
#!/bin/sh
root=$(dirname "$0")/../root
for lib in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-*; do
	export LD_LIBRARY_PATH="$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
exec "$root/usr/bin/redis-server" "$@"
END
chmod +x "$dir/wrapper"
mv "$dir/wrapper" "$dir/bin/redis-server"
"$dir/bin/redis-server" --version
