#!/usr/bin/env bash
# fetch.sh amd64|arm64 FOLDER
#
# Unpacks this machine's Debian release for that architecture: its kernel as FOLDER/vmlinuz, and a
# few tools under FOLDER/root. It installs nothing, and does nothing if FOLDER is ready.
set -euo pipefail
arch=$1
folder=$(realpath -m "$2")
if [ -e "$folder/vmlinuz" ]; then exit; fi

apt="$folder/apt"
mkdir -p "$apt"/{lists,archives}/partial "$folder"/root/usr/{bin,sbin,lib,lib64}
touch "$apt/status"
options=(-qq -o "APT::Architecture=$arch" -o "APT::Architectures::=$arch" -o "Dir::Cache=$apt"
    -o "Dir::State::lists=$apt/lists" -o "Dir::State::status=$apt/status" -o APT::Sandbox::User=root)
# A source that lacks this architecture is no obstacle.
apt-get "${options[@]}" update || true
apt-get "${options[@]}" install -y --download-only --no-install-recommends \
    bash coreutils dash grep gzip libgcc-s1 mount tar util-linux

ln -sft "$folder/root" usr/{bin,sbin,lib,lib64}
for package in "$apt"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" |
        tar -x -C "$folder/root" --keep-directory-symlink --exclude=./usr/share --exclude=gconv
done

image=$(apt-cache "${options[@]}" depends "linux-image-cloud-$arch" | grep -om1 'linux-image-[0-9].*')
(cd "$apt" && apt-get "${options[@]}" download "$image")
dpkg-deb --fsys-tarfile "$apt/$image"_*.deb | tar -xO --wildcards './boot/vmlinuz-*' > "$apt/vmlinuz"
mv "$apt/vmlinuz" "$folder"
rm -r "$apt"
