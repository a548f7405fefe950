#!/usr/bin/env bash
# Builds the Dockerfile with no registry, around a confed binary that is built already. As root.
#
#   scripts/offline-image.sh BINARY NAME:TAG ARCHIVE
#
# Every instruction of the Dockerfile runs. Only the builder image is a stand-in: busybox, this
# machine's C library and CA certificates, and a `cargo` that delivers BINARY instead of compiling.
set -euo pipefail

if (($# != 3)); then
  echo "usage: $0 BINARY NAME:TAG ARCHIVE" >&2
  exit 2
fi
binary=$1 image=$2 archive=$3
repository=$(dirname "$(dirname "$(realpath "$0")")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
buildah=(buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs)

root=$work/builder
install -D "$binary" "$root/prebuilt/confed"
install -D "$(command -v busybox)" "$root/bin/busybox"
install -d -m 1777 "$root/tmp"
for applet in $(busybox --list); do
  [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
done
ldd "$binary" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$root" /etc/ssl/certs/ca-certificates.crt
cat >"$root/bin/ldd" <<'END'
#!/bin/sh
LD_TRACE_LOADED_OBJECTS=1 exec "$1"
END
cat >"$root/bin/cargo" <<'END'
#!/bin/sh -e
ls Cargo.toml Cargo.lock crates/confed/src/main.rs >/dev/null
mkdir -p target/release
cp /prebuilt/confed target/release/
END
chmod +x "$root/bin/ldd" "$root/bin/cargo"

builder=$("${buildah[@]}" from scratch)
"${buildah[@]}" copy -q "$builder" "$root" /
"${buildah[@]}" config --env PATH=/bin "$builder"
"${buildah[@]}" commit -q --rm "$builder" localhost/stand-in-builder >/dev/null

"${buildah[@]}" build -q --isolation chroot --pull-never --tag "$image" \
  --build-arg BUILDER_IMAGE=localhost/stand-in-builder "$repository" >/dev/null
rm -f "$archive"
"${buildah[@]}" push -q "$image" "docker-archive:$archive:$image"
