# Makes root.img and a vmlinuz-VERSION for each kernel in the directory $1, for the Debian architecture $2. Needs root.
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
packages=systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,udev,kmod,e2fsprogs,iproute2,procps,sudo,cron,at,tmux
# Both kernels have NVMe and ext4 built in, so they need no initrd.
packages=$packages,linux-image-cloud-$2,linux-image-6.12-cloud-$2

if [ "$2" = "$(dpkg --print-architecture)" ]; then
    mmdebstrap --variant=minbase --include="$packages" \
        --essential-hook='chroot "$1" dpkg-divert --rename /usr/sbin/update-initramfs' \
        --essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"' \
        bookworm "$root"
else
    # No foreign program can run here, so the packages are only unpacked, and we do the little that booting needs.
    mmdebstrap --variant=extract --architectures="$2" --include='?essential' --include="passwd,$packages" \
        --setup-hook='for name in bin sbin lib; do mkdir -p "$1/usr/$name"; ln -s usr/$name "$1/$name"; done' \
        bookworm "$root"
    cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
    cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
    mkdir -p "$root/mnt" "$root/usr/local/bin"
    for modules in "$root"/lib/modules/*; do depmod --basedir "$root" "${modules##*/}"; done
    systemd-sysusers --root "$root"
    tr -d - < /proc/sys/kernel/random/uuid > "$root/etc/machine-id"
fi
for version in 6.1 6.12; do
    install -m 644 "$root/boot/vmlinuz-$version".* "$1/vmlinuz-$version"
done

cat > "$root/etc/systemd/system/payload.service" <<'UNIT'
[Unit]
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
ExecStart=sh -c 'until mount /dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_payload /mnt 2>&-; do sleep 0.2; done; cd /mnt; sh run 2>&1 | cat; sleep 1'
StandardOutput=tty
TTYPath=/dev/console
TasksMax=infinity

[Install]
WantedBy=graphical.target
UNIT
systemctl --root "$root" enable payload.service
systemctl --root "$root" mask serial-getty@.service getty@tty1.service getty-static.service
echo guest > "$root/etc/hostname"
echo '127.0.0.1 localhost guest' > "$root/etc/hosts"

truncate -s 4G "$1/root.img"
printf 'label: dos\nlabel-id: 0x77746e73\nstart=2048\n' | sfdisk -q "$1/root.img"
mke2fs -q -t ext4 -E offset=1048576 -d "$root" "$1/root.img" 4000M
chmod 644 "$1/root.img"
