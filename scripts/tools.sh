# Sourced by the scripts beside it. It installs Debian packages, and moves to the
# top of the repository.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

# install_packages installs those of its arguments that are missing.
install_packages() {
  local missing=() package sudo=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# Compilers and linkers build the test programs. perf, libunwind, gdb, binutils
# and LLVM are what the results are compared with.
install_packages \
  g++ clang-19 lld-19 mold binutils llvm-19 dwz linux-perf libunwind-dev \
  libc6-dbg python3.11-dbg openssl xz-utils zstd bsdutils gdb musl-tools qemu-user \
  gcc-{aarch64-linux-gnu,arm-linux-gnueabihf,mips64el-linux-gnuabi64,mips64-linux-gnuabi64} \
  libc6-dev-{arm64,armhf,mips64el,mips64}-cross
