# Runs the commands $3 in a clone of $1, in a new Debian 12 with the Rust at $2. Needs root.
root=$(mktemp -d /var/tmp/witness-root-XXXXXX)
trap 'rm -rf --one-file-system "$root"' EXIT

# Rust cannot link without a C compiler, so whoever has the one has the other.
mmdebstrap --variant=minbase --include=git,ca-certificates,gcc,libc6-dev bookworm "$root"
cp -a "$2/." "$root/usr/local"
git -c safe.directory='*' clone --quiet "$1" "$root/root/witness"
# It reaches the registries in whatever way this machine does.
cp --dereference /etc/resolv.conf /etc/hosts "$root/etc"
cp /etc/ssl/certs/ca-certificates.crt "$root/usr/local/share/ca-certificates/host.crt"
chmod 755 "$root"

# Its mounts end with its namespace. After a mere chroot, no user namespace could be made.
unshare --mount sh -ec '
    mount --bind "$0" "$0"
    cd "$0"
    for name in proc sys dev; do mount --rbind "/$name" "$name"; done
    pivot_root . mnt
    umount --lazy /mnt
    bundle=/etc/ssl/certs/ca-certificates.crt
    exec /usr/bin/env -i HOME=/root PATH=/usr/local/bin:/usr/bin:/usr/sbin SSL_CERT_FILE=$bundle PIP_CERT=$bundle \
        sh -exc "update-ca-certificates; cd /root/witness; $1"
' "$root" "$3"
