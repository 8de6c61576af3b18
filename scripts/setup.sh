#!/bin/bash
# usage: setup.sh [build]
# Installs the Debian packages of packages.txt and a Python environment; with "build", only what
# the build and the demo need. Does nothing when all is in place.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
venv=${NCCLBPF_CACHE:-$HOME/.cache/ncclbpf}/venv

last='$'
[ "${1:-}" = build ] && last='/^\[test\]/'
missing=()
while read -r package; do
	dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed ||
		missing+=("$package")
done < <(sed -n "1,${last}p" "$here/packages.txt" | grep -v '^[#[]' | xargs -n 1)

if [ ${#missing[@]} -gt 0 ]; then
	if [ "$(id -u)" != 0 ]; then
		echo "setup: cannot install ${missing[*]}: not root; run this again with sudo" >&2
		exit 1
	fi
	# A package must not start its server: the tests start their own, on loopback.
	if [ ! -e /usr/sbin/policy-rc.d ]; then
		trap 'rm -f /usr/sbin/policy-rc.d' EXIT
		printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
		chmod +x /usr/sbin/policy-rc.d
	fi
	apt-get update -qq || echo "setup: some package lists are out of date; trying anyway" >&2
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
fi

[ -x "$venv/bin/pip" ] || /usr/bin/python3 -m venv "$venv"
if [ "${1:-}" != build ] && ! cmp -s "$here/requirements.txt" "$venv/requirements.txt"; then
	"$venv/bin/pip" install --quiet -r "$here/requirements.txt"
	cp "$here/requirements.txt" "$venv/requirements.txt"
fi
