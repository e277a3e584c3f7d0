//! Extra content that an embedding application, such as the demo or a lesson, shows around the
//! console. It is data only.

use super::Key;

/// The content that an embedding application adds to the screen. Its text is rendered as untrusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scene {
    /// Narration or instructions, in up to two rows.
    pub caption: Option<String>,
    /// The model pane, shown below a list, and below a request on a tall screen if rows remain.
    pub model: Option<ModelPane>,
    /// Labelled counters for the status row.
    pub counters: Vec<(String, u64)>,
    /// The keys that the application handles, each with a short label.
    pub keys: Vec<(Key, String)>,
    /// Whether the application handles every key. If so, the console's footer is empty.
    pub has_keyboard: bool,
    /// A menu that has the keyboard focus until the user selects an item or dismisses it.
    pub menu: Option<Menu>,
}

/// A model's goal, its output, and the results that it received.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModelPane {
    /// The model's name.
    pub title: String,
    /// The goal given to the model.
    pub goal: String,
    /// The model's raw output.
    pub output: String,
    /// The results returned to the model, oldest first. Only the most recent are shown.
    pub results: Vec<String>,
}

/// A menu from which the user selects one item.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Menu {
    /// The menu's title.
    pub title: String,
    /// The labels of the items.
    pub items: Vec<String>,
}

/// The result of a [`Scene`]'s menu. The console has already closed the menu.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    /// The user selected the item at this index.
    Chose(usize),
    /// The user closed the menu without selecting an item.
    Dismissed,
}
