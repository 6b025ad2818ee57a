#!/usr/bin/env bash
# Our wheel on 64-bit Arm Linux, under qemu. It needs a Debian 12 host. Emulation shows neither speed nor memory order.
source "$(dirname "$0")/common.sh"
need qemu-aarch64-static "Debian's qemu-user-static"
ARM=$ROOT/build/arm

if [ ! -f "$ARM/ready" ]; then
  mkdir -p "$ARM"/{apt/lists/partial,apt/archives/partial,system/proc}
  : >"$ARM/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$ARM/apt/lists"
    -o "Dir::State::status=$ARM/apt/status" -o "Dir::Cache=$ARM/apt" -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends python3.11 libstdc++6 libgomp1 >/dev/null
  for package in "$ARM"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$ARM/system"; done
  "${PIP[@]}" --upgrade --target "$ARM/site" --platform=manylinux{_2_28,_2_27,2014}_aarch64 "${BASE[@]}"
  touch "$ARM/ready"
fi
install_wheel_and_leave "$ARM/site"

# Arguments: qemu's processor, the part number that Linux reports for it, and pytest's options.
test_on() {
  printf 'processor\t: %s\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: %s\nCPU revision\t: 3\n\n' \
    0 "$2" 1 "$2" >"$ARM/system/proc/cpuinfo"
  run_tests env PYTHONHOME="$ARM/system/usr" PYTHONPATH="$ARM/site" qemu-aarch64-static -cpu "$1" -L "$ARM/system" \
    "$ARM/system/usr/bin/python3.11" -m pytest -q tests/platforms/installed.py "${@:3}"
}
test_on cortex-a72 0xd08
# A Neoverse N2 in a virtual machine that hides its SVE.
test_on max,sve=off 0xd49 -k "detector or network"
