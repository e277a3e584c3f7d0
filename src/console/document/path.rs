//! Paths to arguments, as dotted declarations and as JSON pointers.

use serde_json::Value;

use crate::kernel::Content;

/// One step of the path from the arguments to a value.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Name(&'a str),
    Index(usize),
}

impl Step<'_> {
    /// Whether `segment` of a declared dotted path names this step.
    fn matches_segment(self, segment: &str) -> bool {
        match self {
            Self::Name(name) => name == segment,
            Self::Index(_) => segment == "*",
        }
    }
}

/// Returns the segments of `dotted_path` after those that name `path`, if it starts with them.
pub(super) fn strip_path<'a>(
    dotted_path: &'a str,
    path: &[Step],
) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    let mut segments = dotted_path.split('.');
    let is_prefix = path
        .iter()
        .all(|step| segments.next().is_some_and(|segment| step.matches_segment(segment)));
    is_prefix.then_some(segments)
}

pub(super) fn format_pointer(path: &[Step]) -> String {
    let format_step = |step: &Step| match step {
        Step::Name(name) => format!("/{}", name.replace('~', "~0").replace('/', "~1")),
        Step::Index(index) => format!("/{index}"),
    };
    path.iter().map(format_step).collect()
}

/// Returns the value at the JSON `pointer` in the arguments.
pub(super) fn find_argument<'a>(content: &'a Content, pointer: &str) -> Option<&'a Value> {
    let path = pointer.strip_prefix('/')?;
    let (name, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    content.arguments.get(&name.replace("~1", "/").replace("~0", "~"))?.pointer(rest)
}

/// Returns the last segment of `pointer`, or `None` if it is the index of a list item.
pub(super) fn find_field_name<'a>(content: &Content, pointer: &'a str) -> Option<&'a str> {
    let (parent, name) = pointer.rsplit_once('/')?;
    (!find_argument(content, parent).is_some_and(Value::is_array)).then_some(name)
}
