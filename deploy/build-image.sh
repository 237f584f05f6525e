#!/bin/sh
# Builds the real Dockerfile with buildah where no registry can be reached. The builder image is an
# empty shell into which this machine's own toolchain and fetched crates are mounted. Needs root.
# With a registry in reach, `docker build -t bloomgate .` is all that it takes.
set -eu
cd "$(dirname "$0")/.."
image=${1:-localhost/bloomgate}
cargo fetch --locked
toolchain=$(rustc --print sysroot)

shell=$(buildah from scratch)
root=$(buildah mount "$shell")
mkdir -p "$root/etc/ssl/certs" "$root/cargo" "$root/tmp"
for folder in bin lib lib64 sbin; do
    ln -s "usr/$folder" "$root/$folder"
done
cp -a /etc/alternatives "$root/etc"
# Debian's roots alone, without any that were added on this machine.
cat /usr/share/ca-certificates/mozilla/*.crt > "$root/etc/ssl/certs/ca-certificates.crt"
buildah config --env PATH=/toolchain/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true "$shell"
buildah commit --quiet --rm "$shell" localhost/bloomgate-builder > /dev/null

buildah bud --format docker --isolation chroot --pull-never --build-arg BUILDER=localhost/bloomgate-builder \
    -v /usr:/usr:ro -v "$toolchain:/toolchain:ro" -v "${CARGO_HOME:-$HOME/.cargo}:/cargo" -t "$image" .
