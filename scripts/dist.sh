#!/bin/sh
# Builds dist/confed-VERSION-TARGET.tar.gz for this platform, with its checksum, and prints its path.
# CONFED_PROFILE names the cargo profile (default: release).
set -eu
cd "$(dirname "$0")/.."

profile=${CONFED_PROFILE:-release}
folder=$profile
[ "$profile" != dev ] || folder=debug
"${CARGO:-cargo}" build --locked --profile "$profile" --package confed

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp "${CARGO_TARGET_DIR:-target}/$folder/confed" "$stage/binary"
version=$("$stage/binary" --version)
name=confed-${version#confed }-$(rustc -vV | sed -n 's/^host: //p')

umask 022
root=$stage/$name
mkdir -p "$root/completions" dist
install -m 755 "$stage/binary" "$root/confed"
install -m 644 LICENSE "$root/LICENSE"
ln -s confed "$root/kubectl-confed"
"$root/confed" completion bash >"$root/completions/confed.bash"
"$root/confed" completion zsh >"$root/completions/_confed"
"$root/confed" completion fish >"$root/completions/confed.fish"

# The archive does not tell who built it. With GNU tar, nor when.
if tar --version | grep -q GNU; then
    time=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}
    set -- --owner=0 --group=0 --sort=name --mtime="@$time"
else
    set -- --uid 0 --gid 0
fi
COPYFILE_DISABLE=1 tar -cf "$stage/archive.tar" --numeric-owner "$@" -C "$stage" "$name"
rm -f dist/confed-*.tar.gz dist/confed-*.tar.gz.sha256
gzip -n <"$stage/archive.tar" >"dist/$name.tar.gz"

cd dist
if command -v sha256sum >/dev/null; then
    sha256sum "$name.tar.gz"
else
    shasum -a 256 "$name.tar.gz"
fi >"$name.tar.gz.sha256"
echo "dist/$name.tar.gz"
