#!/bin/sh
# Lays out the container image's whole file system: the binary, the libraries that it links to
# and the CA certificates. The Dockerfile and the test of the pod both use it.
set -eu

if [ $# -ne 2 ]; then
  echo "usage: $0 BINARY DIRECTORY" >&2
  exit 1
fi
binary=$1
root=$2

umask 022
install -D -m 0755 "$binary" "$root/channels"
libraries=$(ldd "$binary" | grep -o '/[^ ]*')
for library in $libraries; do
  install -D -m 0755 "$library" "$root$library"
done
install -D -m 0644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
# Without this, glibc would ask DNS before /etc/hosts, where kOps may have put the API server.
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
install -d -m 1777 "$root/tmp"
