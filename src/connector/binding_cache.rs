//! Caches the parsed `[http]` or `[mcp]` table of each operation.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::kernel::Declaration;

/// The parsed form of the table that binds an operation to one kind of connector.
pub(crate) trait ParsedBinding: DeserializeOwned {
    /// The table's key in an operation's file.
    const KEY: &str;

    /// Returns the table, or an error if `operation` is for another kind of connector.
    fn get_table(operation: &Declaration) -> Result<&Arc<Value>, String>;

    fn parse(operation: &Declaration) -> Result<Self, String> {
        Self::deserialize(&**Self::get_table(operation)?)
            .map_err(|error| format!("`{}`: {error}", Self::KEY))
    }
}

/// Maps a tool name to its latest table and the binding that was parsed from it. A connector
/// outlives edits of its operations, so an entry is valid only for the table that it holds.
pub(crate) struct BindingCache<B>(RwLock<HashMap<String, Entry<B>>>);

type Entry<B> = (Arc<Value>, Arc<B>);

impl<B> Default for BindingCache<B> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<B: ParsedBinding> BindingCache<B> {
    pub fn get_or_parse(&self, operation: &Declaration) -> Result<Arc<B>, String> {
        let table = B::get_table(operation)?;
        if let Some((cached_table, binding)) = self.0.read().get(&operation.tool)
            && Arc::ptr_eq(cached_table, table)
        {
            return Ok(binding.clone());
        }
        let binding = Arc::new(B::parse(operation)?);
        let mut entries = self.0.write();
        entries.insert(operation.tool.clone(), (table.clone(), binding.clone()));
        Ok(binding)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::connector::http::Binding;

    #[test]
    fn a_binding_is_parsed_again_only_if_its_table_changes() {
        let source = include_str!("../workspace/sample/operations/case.add-note.toml");
        let mut operation: Declaration = toml::from_str(source).unwrap();
        let cache = BindingCache::<Binding>::default();
        let create_table = |path| Some(json!({"call": {"path": path}}).into());
        operation.http = create_table("/notes");
        let first = cache.get_or_parse(&operation).unwrap();
        assert!(Arc::ptr_eq(&first, &cache.get_or_parse(&operation).unwrap()));
        operation.http = create_table("/comments");
        assert!(!Arc::ptr_eq(&first, &cache.get_or_parse(&operation).unwrap()));
    }
}
