//! Templates, styles and scripts, which are part of the binary.

use std::borrow::Cow;

use include_dir::{Dir, include_dir};

/// A folder of text files.
#[derive(Clone, Copy)]
pub(crate) struct Assets(pub &'static Dir<'static>);

static SHARED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/report/web");

impl Assets {
    /// What the report and the console both use.
    pub(crate) const SHARED: Self = Self(&SHARED);

    pub(crate) fn text(self, name: &str) -> Option<Cow<'static, str>> {
        self.0.get_file(name)?.contents_utf8().map(Cow::from)
    }
}
