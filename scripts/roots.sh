# shellcheck shell=bash
# Sourced by the scripts that make a Debian root of their own.

# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Prints the packages of a list in scripts/packages, one a line.
packages_in() {
    grep -v '^#' "$root/scripts/packages/$1"
}

# make_root DIRECTORY PACKAGES [MMDEBSTRAP_OPTION...]
# The directory appears only when it is complete. Later options override earlier ones.
# The suite is $suite, or else Debian 12.
make_root() {
    local tree=$1 packages=$2 mirror
    mirror=$(debian_mirror)
    say "making a root of Debian ${suite:-bookworm} in $tree"
    mkdir -p "$(dirname "$tree")"
    as_root rm -rf --one-file-system "$tree.new"
    as_root mmdebstrap --quiet --variant=apt --include="$packages" \
        --aptopt='Acquire::Check-Valid-Until "false"' "${@:3}" "${suite:-bookworm}" \
        "$tree.new" "$mirror"
    as_root mv -T "$tree.new" "$tree"
}

# A short name for a set of packages, so that a kept root is not used for another set.
digest_of() {
    sha256sum <<<"$1" | cut -c1-8
}
