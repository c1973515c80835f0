#!/usr/bin/env bash
# `make demo`: three short scenes, in a temporary folder. The argument is the folder that `make` built in.
set -euo pipefail
repository=$(realpath "$(dirname "$0")")
built=$(realpath "$1")
PATH="$built/release:$PATH"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cd "$stage"
cp "$built"/guests/wordfreq.wasm .

scene() { printf '\n== %s\n' "$1"; }

# Prints a command and runs it. The demo stops unless it ends with the given status.
show() {
    local status=0
    printf '$ %s\n' "$2"
    bash -c "$2" || status=$?
    [ "$status" = "$1" ] || { echo "expected status $1, got $status" >&2; exit 1; }
}

scene 'Two workers count the words of two licences, one of them gzipped'
mkdir texts
cp "$repository/LICENSE-APACHE" texts/apache.txt
gzip <"$repository/LICENSE-MIT" >texts/mit.txt.gz
show 0 "lockgate run -w 2 --allow-read texts --allow-run 'gzip -dc' wordfreq.wasm --top 3 texts/*"

scene 'A confined shell builds and runs a program, but is refused .env'
echo 'TOKEN=secret' >.env
printf '#include <stdio.h>\nint main(void) { puts("hello from the sandbox"); }\n' >hello.c
build="sh -c 'cc hello.c -o hello && ./hello && cat .env'"
if lockgate check --json | grep -q '"private_view": true'; then
    show 1 "lockgate exec --allow-write . --deny-read .env --explain $build"
else
    # Without user namespaces nothing can be hidden inside a grant, so the grant stops short of .env.
    mkdir project && mv hello.c project
    build="sh -c 'cd project && cc hello.c -o hello && ./hello && cat ../.env'"
    show 1 "lockgate exec --allow-write project --explain $build"
fi

scene 'A learned policy catches an update that reads .env, though the script hides the error'
echo 'wc -l texts/apache.txt' >job.sh
show 0 "lockgate exec --allow-read . --learn policy.toml sh job.sh"
show 0 "grep -v '^ *#' policy.toml"
echo '{ read -r token <.env; } 2>/dev/null || true' >>job.sh
show 126 "lockgate exec --policy policy.toml --fail-on-deny sh job.sh"
