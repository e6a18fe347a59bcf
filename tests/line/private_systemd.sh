#!/bin/sh
# Becomes systemd, as PID 1 of the namespaces that it was started in. It sees the machine read-only, with
# its own /etc, /opt, /run, /tmp, /var and /dev, and no units but those in STAGE/etc.
# Arguments: STAGE, then folders to show inside, as FROM:TO.
set -eu
[ $$ = 1 ] || { echo "Run this under unshare, never on the machine itself." >&2; exit 1; }
stage=$1
shift

mount -t tmpfs -o mode=755 tmpfs "$stage/own"
cd "$stage/own"
mkdir -p opt dev/pts dev/shm run tmp var/tmp var/log
chmod 1777 tmp var/tmp dev/shm
for device in null zero full random urandom; do
    touch dev/$device
    mount --bind /dev/$device dev/$device
done
mount --bind /dev/pts dev/pts
mount -t tmpfs tmpfs dev/shm
for folder in "$@"; do
    mkdir -p ".${folder#*:}"
    mount --bind "${folder%%:*}" ".${folder#*:}"
done
mount --bind "$stage/etc" /etc
for folder in opt dev run var tmp; do
    mount --no-canonicalize --rbind ./$folder /$folder
done
cd /

mount -t proc proc /proc
mount --bind -o ro /proc/sys /proc/sys
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -o remount,bind,ro /

exec env -i container=other SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/nowhere \
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nowhere /lib/systemd/systemd --unit=basic.target
