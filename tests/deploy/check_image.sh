#!/usr/bin/env bash
# check_image.sh [cpu|cuda] [ROOTFS]
# Builds deploy/Dockerfile from dist/ with buildah, runs the daemon in it as the manifests do, and
# launches a kernel there. It needs root, buildah and runc; and debootstrap, unless ROOTFS is a base.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
variant=${1:-cpu}
scratch=$(mktemp -d /tmp/kiln-image.XXXXXX)
rootfs=${2:-$scratch/rootfs}

# crun refuses a host that mixes both versions of control groups.
export BUILDAH_RUNTIME=runc
buildah() { command buildah --root "$scratch/images" --runroot "$scratch/run" --storage-driver vfs "$@"; }

clean_up() {
  if [[ -n ${daemon-} ]]; then kill -KILL "$daemon" || true; fi
  wait
  rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT

[[ -d $rootfs ]] || debootstrap --variant=minbase bookworm "$rootfs"
base=$(buildah from scratch)
buildah add --quiet "$base" "$rootfs" /
buildah commit --quiet --rm "$base" base
buildah build --network host --build-arg BASE=localhost/base --target "$variant" --tag kiln \
  --file "$root/deploy/Dockerfile" "$root"
buildah images
container=$(buildah from kiln)

echo "=== With no credentials, the image's own command refuses to serve"
read -ra default_command < <(buildah inspect --type image --format \
  '{{range .OCIv1.Config.Entrypoint}}{{.}} {{end}}{{range .OCIv1.Config.Cmd}}{{.}} {{end}}' kiln && echo)
if refusal=$(buildah run --network none "$container" -- timeout 10 "${default_command[@]}" 2>&1); then exit 1; fi
echo "$refusal"
[[ $refusal == *--insecure* ]]

echo "=== With the cluster's settings, it serves"
"$root/deploy/make-secrets" "$scratch/etc"
cp "$root/deploy/kubernetes/kilnd.toml" "$scratch/etc"
chmod 755 "$scratch/etc"
touch "$scratch/addresses"
# The container has a network of its own, with only loopback, and no Valkey.
buildah run --network none --cap-drop all --volume "$scratch/etc:/etc/kiln:ro" "$container" -- \
  kilnd --config /etc/kiln/kilnd.toml --cluster-cache redis://127.0.0.1:6379 >"$scratch/addresses" &
runner=$!
until grep -q http "$scratch/addresses"; do
  kill -0 "$runner"
  sleep 0.1
done
daemon=$runner
until [[ $(<"/proc/$daemon/comm") == kilnd ]]; do daemon=$(pgrep --newest --parent "$daemon"); done
grep -E '^Uid:\s65532\s' "/proc/$daemon/status"
grep -E '^NSpid:.*\s1$' "/proc/$daemon/status"

inside() { nsenter --target "$daemon" --mount --net --pid --root --wd --setuid 65532 --setgid 65532 env -i "$@"; }
inside /usr/bin/tee /tmp/answer.py >/dev/null <<'END'
@T.prim_func
def answer(x: T.int32) -> T.int32:
    return x * 6
END
inside KILN_ADDRESS=127.0.0.1:7433 KILN_SERVER_CA=/etc/kiln/ca.crt KILN_TOKEN="$(<"$scratch/etc/client-token")" \
  /opt/kiln/bin/kiln run /tmp/answer.py x=7 | grep -w 42
inside /usr/bin/find /var/cache/kiln -name '*.kernel' | grep .
if [[ $variant == cuda ]]; then
  inside /usr/bin/ldd /opt/kiln/lib/libnvrtc.so.13 /opt/kiln/lib/libnvrtc-builtins.so.13.0 | (! grep 'not found')
fi

echo "=== SIGTERM ends it cleanly"
kill -TERM "$daemon"
wait "$runner"
unset daemon
echo "The $variant image works."
