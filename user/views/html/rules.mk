# The page's HTML, CSS and JavaScript become arrays in a header. The page's policy lets only the
# script with this hash run.
HTML_ASSETS := $(BUILD)/gen/html_assets.h
GENERATED += $(HTML_ASSETS)

$(HTML_ASSETS): $(addprefix user/views/html/page.,html css js)
	@mkdir -p $(@D)
	for file in $^; do \
		echo "static const unsigned char asset_$${file##*.}[] = {" && \
		od -An -v -tu1 $$file | sed 's/[0-9][0-9]*/&,/g' && echo '0 };' || exit 1; done > $@
	hash=$$(sha256sum < $(filter %.js,$^) | cut -c 1-64 | tr a-f A-F | basenc --base16 -d | base64) && \
		[ -n "$$hash" ] && echo "static const char asset_js_hash[] = \"$$hash\";" >> $@

# Not part of `make test`: it replaces a committed file.
page-picture: all torch-rig ## take docs/page.png anew, of a PyTorch job that hangs (as root)
	$(PYTHON) scripts/page_picture.py docs/page.png

.PHONY: page-picture
