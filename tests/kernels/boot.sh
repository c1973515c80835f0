#!/usr/bin/env bash
# boot.sh amd64|arm64 FOLDER LOCKGATE TARGET
#
# Runs cases.sh under QEMU's software emulation, on the system that fetch.sh left in FOLDER. LOCKGATE
# is the command as built for that architecture, and TARGET is the folder that holds the guests.
set -euo pipefail
arch=$1 folder=$2 lockgate=$3 target=$4
here=$(dirname "$0")
case $arch in
    amd64) cc=gcc console=ttyS0 qemu=(qemu-system-x86_64 -cpu max) ;;
    arm64) cc=aarch64-linux-gnu-gcc console=ttyAMA0 qemu=(qemu-system-aarch64 -M virt -cpu neoverse-n1) ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root="$work/root"
cp -a "$folder/root" "$root"
mkdir -p "$root"/{dev,proc,sys,tmp,new,usr/guests}
"${cc%gcc}strip" -o "$root/usr/bin/lockgate" "$lockgate"
# A build with MPI needs libraries that the small system lacks.
if [ "$arch" = amd64 ]; then
    ldd "$lockgate" | awk '$2 == "=>" { print $3 }' | xargs cp -Ln -t "$root/usr/lib/x86_64-linux-gnu"
fi
"$cc" -Wall -pthread -static -o "$root/usr/bin/attempts" "$here/attempts.c"
cp "$target"/guests/{pipe,slice,wordfreq}.wasm "$root/usr/guests"
cp "$here/cases.sh" "$root/usr/bin"

# A view cannot be made of the initial RAM disk, so the system moves to a tmpfs.
cat > "$root/init" <<'INIT'
#!/bin/bash
export PATH=/usr/bin:/usr/sbin
mount -t tmpfs -o mode=755 root /new
cp -a /bin /sbin /lib /lib64 /usr /etc /dev /proc /sys /tmp /new
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
exec switch_root /new /bin/bash /usr/bin/cases.sh 2>&1
INIT
chmod +x "$root/init"
(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) > "$work/initrd"

# When the cases end, so does init. The kernel then panics, which ends QEMU.
timeout 30m "${qemu[@]}" -accel tcg -m 2G -nic none -display none -monitor none -serial stdio \
    -no-reboot -kernel "$folder/vmlinuz" -initrd "$work/initrd" \
    -append "console=$console loglevel=0 panic=-1 mitigations=off" < /dev/null | tee "$work/log"
grep -q '^every case passed' "$work/log"
