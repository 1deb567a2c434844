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

# Root's tests run some of these as nobody, who cannot enter root's home.
export UNSPOOL_FOREIGN_PACKAGES=${XDG_CACHE_HOME:-$HOME/.cache}/unspool-packages
((EUID != 0)) || UNSPOOL_FOREIGN_PACKAGES=/var/cache/unspool-packages

# install_conda NAME SPEC puts a program of conda-forge in a directory of that name.
install_conda() {
  [[ -e $UNSPOOL_FOREIGN_PACKAGES/$1.done ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is needed, to install $2 from conda-forge" >&2
    return 1
  fi
  micromamba create -y -q -p "$UNSPOOL_FOREIGN_PACKAGES/$1" --override-channels -c conda-forge "$2" >&2
  touch "$UNSPOOL_FOREIGN_PACKAGES/$1.done"
}

# install_dart installs Dart's SDK, and its makers' builds of Dart Sass. It needs node24.
install_dart() (
  install_conda dart dart-sdk=3.12
  cd "$UNSPOOL_FOREIGN_PACKAGES"
  for architecture in x64 arm64 arm; do
    [[ -e sass-$architecture.done ]] && continue
    archive=$(PATH=$PWD/node24/bin:$PATH npm pack --silent "sass-embedded-linux-$architecture@2.3.0")
    mkdir -p "sass-$architecture"
    tar -xf "$archive" -C "sass-$architecture" --strip-components 1
    rm "$archive"
    touch "sass-$architecture.done"
  done
)

# unpack_foreign ARCHITECTURE PACKAGE... unpacks Debian's packages for any
# architecture into a directory of that name, without touching the system. A kernel's
# name stands for the package that it depends on.
unpack_foreign() (
  architecture=$1
  shift
  mkdir -p "$UNSPOOL_FOREIGN_PACKAGES/$architecture"/apt/{lists,archives}/partial
  cd "$UNSPOOL_FOREIGN_PACKAGES/$architecture/apt"
  options=(-qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" -o APT::Sandbox::User="$(id -un)"
    -o Dir::State::Lists="$PWD/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$PWD")
  for name in "$@"; do
    [[ -e $name.done ]] && continue
    [[ -v updated ]] || apt-get "${options[@]}" update
    updated=1 package=$name
    if [[ $name == linux-image-* ]]; then
      package=$(apt-cache "${options[@]:1}" depends "$name" | awk '$1 == "Depends:" { print $2; exit }')
    fi
    apt-get "${options[@]}" download "$package"
    dpkg-deb --fsys-tarfile ./*.deb | tar -x -C .. --exclude=./lib/modules --exclude=./usr/share/doc
    # A link to an absolute path would lead out of the directory.
    find .. -type l -lname '/*' -exec sh -c 'ln -srfn "$0$(readlink "$1")" "$1"' "$(realpath ..)" {} \;
    rm ./*.deb
    touch "$name.done"
  done >&2
)

# Compilers and linkers build the test programs. perf, libunwind, gdb, binutils
# and LLVM are what the results are compared with.
install_packages \
  g++ clang-19 lld-19 mold binutils llvm-19 dwz linux-perf libunwind-dev \
  libc6-dbg python3.11-dbg openssl xz-utils zstd bsdutils gdb musl-tools qemu-user \
  gcc-{aarch64-linux-gnu,arm-linux-gnueabihf,mips64el-linux-gnuabi64,mips64-linux-gnuabi64} \
  libc6-dev-{arm64,armhf,mips64el,mips64}-cross
