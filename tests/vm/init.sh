#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the VM. It runs each line from the console as a command, for scripts/vm.py.
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t securityfs securityfs /sys/kernel/security
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
chmod 1777 /tmp /dev/shm
ip link set lo up
insmod /overlay.ko*
stty raw -echo

echo "@done 0"
while read -r line; do
	eval "$line" </dev/null >/tmp/reply 2>&1
	status=$?
	gzip -1 </tmp/reply | base64
	rm /tmp/reply
	echo "@done $status"
done
