#!/bin/sh
# `cargo install`, from the packaged crate and from a git URL, gives a binary that works from any folder.
set -eu
cd "$(dirname "$0")/.."
project=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo package --quiet --no-verify --allow-dirty
tar -xzf target/package/bloomgate-*.crate -C "$scratch"
install="cargo install --quiet --locked --debug --target-dir $project/target"
$install --root "$scratch/crate" --path "$scratch"/bloomgate-*
$install --root "$scratch/git" --git "file://$project"

cd "$scratch"
for source in crate git; do
    env -i HOME="$scratch" BLOOMGATE_ADMIN_LISTEN=off timeout 5 "$source/bin/bloomgate" --listen 127.0.0.1:0 2> greeting &
    sleep 3
    proxy=$(sed -n 's/.* is listening on //p' greeting)
    curl -si --noproxy '' -x "http://$proxy" http://blocked.test/ | grep '403 Blocked'
    wait
done
