#!/usr/bin/env bash
# asciinema's own player plays a cast of every script, and an XML parser reads every SVG.
set -euo pipefail

work_directory=target/outside/casts
[ -x "$work_directory/venv/bin/asciinema" ] || {
  python3 -m venv "$work_directory/venv"
  "$work_directory/venv/bin/pip" install --quiet --disable-pip-version-check asciinema==2.4.0
}
rm -rf "$work_directory/pictures"
target/debug/countersign play fixtures/sessions/*.play --cast "$work_directory/all.cast" --svg "$work_directory/pictures"

LC_ALL=C.UTF-8 ASCIINEMA_CONFIG_HOME="$work_directory" \
  "$work_directory/venv/bin/asciinema" play --speed 1000 "$work_directory/all.cast" </dev/null >"$work_directory/played"
for expected in 'That was the tour' '⟦ZWSP⟧' 'Nobody is paid twice'; do
  grep --quiet --fixed-strings "$expected" "$work_directory/played" || { echo "The playback does not contain: $expected"; exit 1; }
done

python3 -c 'import sys, xml.dom.minidom as x; [x.parse(f) for f in sys.argv[1:]]' "$work_directory"/pictures/*.svg
