#!/bin/bash
# local_sources.sh FOLDER HIGHWAY: fills a folder for HEADRACE_SOURCES from Debian's archive and from what
# fetch_highway.py has unpacked, so that a build from the sources needs no other host.
set -euo pipefail
folder=$(realpath -m "$1")
highway=$(realpath "$2")
[[ ! -d $folder ]] || exit 0

# NAME=PACKAGE. Debian 13 has these as their makers released them, so the build checks their checksums.
unchanged=(json=nlohmann-json3 protozero=protozero xxhash=xxhash utf8cpp=utfcpp libzip=libzip libspng=libspng
  libjpeg=libjpeg-turbo oniguruma=libonig utf8proc=utf8proc nghttp2=nghttp2 simdjson=simdjson)
# These it has packed anew, without files that no build needs. apt checks them.
repacked=(fmt=fmtlib cli11=cli11 flatbuffers=flatbuffers gemmlowp=gemmlowp zlib=zlib libcsv=libcsv re2=re2/bookworm)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p lists/partial sources/highway
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
[[ -n $mirror ]] || { echo "apt does not know Debian's archive" >&2 && exit 1; }
printf '%s\n' "deb $mirror trixie main" "deb-src $mirror trixie main" "deb-src $mirror bookworm main" >sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
  -o "Dir::Cache=$PWD" -o Dir::State::status=/dev/null -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update

# Prints the path of the package's upstream archive.
download() {
  local into
  into=$(mktemp -d -p "$scratch")
  (cd "$into" && "${apt[@]}" source --download-only --only-source "$1" >/dev/null)
  ls "$into"/*.orig.tar.?z
}
for entry in "${unchanged[@]}"; do
  archive=$(download "${entry#*=}")
  mv "$archive" "sources/${entry%=*}.tar.${archive##*.}"
done
for entry in "${repacked[@]}"; do
  archive=$(download "${entry#*=}")
  mkdir "sources/${entry%=*}"
  tar --extract --file "$archive" --directory "sources/${entry%=*}" --strip-components 1
done
# Debian 12's RE2 lacks its generated tables of characters, which Debian 13's has.
archive=$(download re2/trixie)
tar --extract --file "$archive" --directory sources/re2 --strip-components 1 --wildcards '*_groups.cc' '*/unicode_casefold.cc'
# Of these two, only the headers are used.
"${apt[@]}" download libboost1.83-dev
dpkg-deb --extract libboost1.83-dev_*.deb boost
mv boost/usr/include sources/boost
cp -r "$highway/include/hwy" "$highway/info/licenses/LICENSE" sources/highway

mkdir -p "$(dirname "$folder")"
mv sources "$folder"
