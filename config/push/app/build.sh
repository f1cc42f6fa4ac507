#!/bin/sh
set -e
mkdir -p build/public
sed 's|.*|<h2>&</h2>|' posts.txt > build/public/index.html
cp start.sh build/
tar -czf droplet.tgz -C build .
echo "built $(wc -l < posts.txt) posts"
