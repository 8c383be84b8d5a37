#!/bin/bash
# Usage: pack.sh OUTPUT VERSION DIRECTORY:FILE...
# Builds a .tar.gz, .deb or .rpm for this machine's architecture, with each FILE in its DIRECTORY.
# If DIRECTORY ends with a slash, FILE keeps its relative path. Substitutes VERSION in `.in` files.
set -euo pipefail
output=$PWD/$1 version=$2
shift 2
script_directory=$(dirname "$0")
stage=$(mktemp -d)
root=$stage/root
trap 'rm -rf "$stage"' EXIT
umask 022
export SOURCE_DATE_EPOCH=1704067200 # for reproducible archives

substitute_version() {
  sed "s/@VERSION@/$version/" "$1"
}

stage_files() {
  local prefix=$1 entry directory file
  shift
  for entry in "$@"; do
    directory=$prefix/${entry%%:*} file=${entry#*:}
    mkdir -p "$directory"
    case $entry in
      bin:*) install -m 755 "$file" "$directory" ;;
      */:*) install -D -m 644 "$file" "$directory$file" ;;
      *.in) substitute_version "$file" >"$directory/$(basename "$file" .in)" ;;
      *.bash) install -m 644 "$file" "$directory/rollcall" ;;
      *) install -m 644 "$file" "$directory" ;;
    esac
  done
  ln -s librollcall.so.0 "$prefix/lib/librollcall.so"
}

stage_system_files() {
  stage_files "$root/usr" "$@"
  gzip -9n "$root"/usr/share/man/man1/*
  # shellcheck disable=SC2016 # ${libdir} is pkg-config's, and the loader searches it by default
  sed -i 's/ -Wl,-rpath,${libdir}//' "$root/usr/lib/pkgconfig/rollcall.pc"
}

build_archive() {
  stage_files "$stage/rollcall-$version" "$@"
  tar --create --gzip --file "$output" --directory "$stage" --sort=name --owner=0 --group=0 \
    --mtime="@$SOURCE_DATE_EPOCH" "rollcall-$version"
}

build_deb() {
  stage_system_files "$@"
  cp "$root"/usr/share/doc/rollcall/{LICENSE,copyright}
  mkdir "$root/DEBIAN"
  {
    substitute_version "$script_directory/control.in"
    echo "Architecture: $(dpkg --print-architecture)"
    echo "Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)"
  } >"$root/DEBIAN/control"
  echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
  install -m 755 "$script_directory"/{postinst,prerm} "$root/DEBIAN"
  (cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
  dpkg-deb --root-owner-group -Zgzip --build "$root" "$output" >/dev/null
}

build_rpm() {
  stage_system_files "$@"
  # RHEL keeps 64-bit libraries in lib64, and may be set to install no documentation.
  mkdir -p "$root"/usr/{lib64,share/licenses/rollcall}
  mv "$root"/usr/lib/{librollcall.so*,cmake,pkgconfig} "$root/usr/lib64"
  sed -i '/^libdir=/s/$/64/' "$root/usr/lib64/pkgconfig/rollcall.pc"
  cp "$root"/usr/share/doc/rollcall/{LICENSE,THIRD-PARTY} "$root/usr/share/licenses/rollcall"
  substitute_version "$script_directory/rollcall.spec.in" >"$stage/rollcall.spec"
  HOME=$stage rpmbuild -bb --quiet --buildroot "$root" --define "_topdir $stage" \
    --define "_tmppath $stage" --define "_buildhost localhost" \
    --define "use_source_date_epoch_as_buildtime 1" --define "clamp_mtime_to_source_date_epoch 1" \
    "$stage/rollcall.spec"
  mv "$stage"/RPMS/*/*.rpm "$output"
}

case $output in
  *.deb) build_deb "$@" ;;
  *.rpm) build_rpm "$@" ;;
  *) build_archive "$@" ;;
esac
