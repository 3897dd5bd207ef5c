# shellcheck shell=bash
# Makes the guest's kernel and initramfs from the distribution's kernel packages, without installing them.

readonly GUEST_MODULES="virtio_pci 9pnet_virtio 9p overlay rdma_rxe rdma_ucm ib_uverbs veth sch_netem sch_tbf"
# Up to Linux 6.13, rdma_rxe asks the crypto API for this at run time, so it is not among its dependencies.
readonly GUEST_OPTIONAL_MODULES="crc32_generic"

# Prints the packages that follow a distribution's kernel, best first: Debian 12's newer kernel, Debian's
# default, Ubuntu 22.04's newer kernel, Ubuntu's default.
kernel_metapackages() {
    echo "${GUEST_KERNEL_PACKAGE:-linux-image-6.12-amd64 linux-image-amd64 linux-image-generic-hwe-22.04 linux-image-generic}"
}

dependencies_of() {
    LC_ALL=C apt-cache "${apt_options[@]}" depends "$1" 2>/dev/null | awk '$1 ~ /Depends:$/ {print $2}'
}

# kernel_packages PACKAGE: prints the packages with the kernel and the modules that PACKAGE stands for.
# Ubuntu keeps rdma_rxe in linux-modules-extra.
kernel_packages() {
    local package
    {
        [[ $1 =~ ^linux-image-[0-9]+\.[0-9]+\.[0-9] ]] && echo "$1"
        for package in $(dependencies_of "$1"); do
            echo "$package"
            if [[ $package == linux-image-* ]]; then dependencies_of "$package"; fi
        done
    } | grep -E '^linux-(image|binary|modules|modules-extra)-[0-9]+\.[0-9]+\.[0-9]' | sort -u || true
}

# unpack_kernel PACKAGE FOLDER: fails unless the result has a kernel with Soft-RoCE.
unpack_kernel() {
    local folder=$2 packages archive
    mapfile -t packages < <(kernel_packages "$1")
    ((${#packages[@]})) || return 1
    say "making the guest's image from ${packages[*]}; this is done once"
    rm -rf "$folder" && mkdir -p "$folder/usr/lib" && ln -s usr/lib "$folder/lib" || return 1
    (cd "$folder" && apt-get "${apt_options[@]}" -qq download "${packages[@]}" 2>download.log) || {
        cat "$folder/download.log" >&2
        return 1
    }
    for archive in "$folder"/*.deb; do
        dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C "$folder" || return 1
    done
    [[ -n $(find "$folder/usr/lib/modules" -name 'rdma_rxe.ko*') ]]
}

unpack_first_kernel() {
    local package
    for package in $(kernel_metapackages); do
        if unpack_kernel "$package" "$1"; then return 0; fi
    done
    return 1
}

# The system's package lists may be stale or absent, and refreshing them takes root: use lists of our own then.
fetch_kernel() {
    local work=$1 apt_options=()
    have apt-get || die "the guest's kernel comes from Debian's or Ubuntu's packages, and there is no apt-get" \
        "here; run this in a Debian container, or use a real RDMA device"
    unpack_first_kernel "$work/kernel" && return
    mkdir -p "$work/lists/partial" "$work/apt"
    apt_options=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/apt")
    apt-get "${apt_options[@]}" -qq update >"$work/update.log" 2>&1 || cat "$work/update.log" >&2
    unpack_first_kernel "$work/kernel" ||
        die "could not get a kernel with rdma_rxe from any of: $(kernel_metapackages);" \
            "check apt's sources, or name a kernel package in GUEST_KERNEL_PACKAGE"
}

# copy_modules KERNEL_FOLDER DESTINATION: uncompressed, with their load order in the file "order".
copy_modules() {
    local kernel=$1 destination=$2 version module plan='' file name
    version=$(basename "$kernel"/usr/lib/modules/*)
    depmod -b "$kernel" "$version"
    for module in $GUEST_OPTIONAL_MODULES $GUEST_MODULES; do
        plan+=$(modprobe -C /dev/null -d "$kernel" -S "$version" --show-depends "$module" 2>/dev/null)$'\n' ||
            [[ " $GUEST_OPTIONAL_MODULES " == *" $module "* ]] ||
            die "Linux $version has no module $module; name another kernel package in GUEST_KERNEL_PACKAGE"
    done
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' <<<"$plan" | while read -r file; do
        name=$(basename "${file%.ko*}").ko
        case $file in
        *.xz) xz -dc "$file" ;;
        *.zst) zstd -qdc "$file" ;;
        *.gz) gzip -dc "$file" ;;
        *) cat "$file" ;;
        esac >"$destination/$name"
        echo "$name" >>"$destination/order"
    done
}

# build_image FOLDER: the folder appears whole or not at all. Run it in a subshell, with the lock held.
build_image() {
    local image=$1 busybox kernel
    [[ ! -d $image ]] || return 0
    busybox=$(PATH=/usr/bin:/bin:$PATH command -v busybox)
    if ldd "$busybox" >/dev/null 2>&1; then
        die "$busybox is not linked statically; install busybox-static"
    fi
    work=$image.work
    trap 'rm -rf "$work"' EXIT
    rm -rf "$work"
    mkdir -p "$work"/root/{bin,modules} "$work/image"
    fetch_kernel "$work"
    copy_modules "$work/kernel" "$work/root/modules"
    cp "$busybox" "$work/root/bin/busybox"
    install -m 755 "$DTF_ROOT/scripts/guest/init" "$work/root/init"
    (cd "$work/root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/image/initramfs"
    kernel=$(find "$work/kernel" -type f -name 'vmlinuz*' -print -quit)
    cp "$kernel" "$work/image/vmlinuz"
    mv "$work/image" "$image"
}

# Prints where the image belongs. The name changes with what goes into it, so a stale one is never booted.
image_folder() {
    local digest
    digest=$({
        echo "$GUEST_MODULES $GUEST_OPTIONAL_MODULES ${GUEST_KERNEL_PACKAGE:-}"
        cat "$DTF_ROOT/scripts/guest/init"
    } | sha256sum)
    echo "$DTF_CACHE/guest-${digest:0:12}"
}
