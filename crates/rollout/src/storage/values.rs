//! The values of forward sources, as one document.
//!
//! It is written over whenever a value is no longer needed, so that none outlasts its rotation.

use std::{collections::BTreeMap, sync::Arc};

use confed_model::ObjectKey;
use confed_planner::rollout::Revision;

use super::{
    CheckpointStore, StorageError,
    content::{Checkpoint, Decoder, Encoder, parse},
    secrets::Parts,
};
use crate::catalog::ByName;

/// The document as it was last read or written.
#[derive(Default)]
pub(crate) struct StoredValues {
    pub(crate) contents: ByName,
    /// `None` if there is none, or none that can be read.
    parts: Option<Parts>,
    pub(crate) damaged: bool,
}

impl StoredValues {
    /// The names of its Secrets after the first.
    pub(crate) fn further_names(&self) -> &[String] {
        self.parts.as_ref().map_or(&[], |parts| &parts.further_names)
    }
}

impl CheckpointStore<'_> {
    pub(crate) fn values_key(self) -> ObjectKey {
        self.secrets.key(&format!("confed-values-{}", self.uid))
    }

    /// The verified values. A document that is damaged has none.
    pub(crate) async fn load_values(self, salt: &Arc<str>) -> Result<StoredValues, StorageError> {
        let salt = Arc::clone(salt);
        let decode = move |document: &[u8]| {
            let values: BTreeMap<Revision, Checkpoint> = parse(document)?;
            let mut decoder = Decoder::default();
            let contents = values.into_iter().map(|(name, value)| {
                let content = decoder.decode(value, &name, &salt)?;
                Ok((name, Arc::new(content)))
            });
            contents.collect::<Result<ByName, StorageError>>()
        };
        match self.secrets.read(self.values_key().name(), decode).await {
            Ok(Some((contents, parts))) => {
                Ok(StoredValues { contents, parts: Some(parts), damaged: false })
            }
            Ok(None) => Ok(StoredValues::default()),
            Err(error @ StorageError::Host(_)) => Err(error),
            Err(_) => Ok(StoredValues { damaged: true, ..StoredValues::default() }),
        }
    }

    /// Stores `contents` in place of `previous`.
    pub(crate) async fn save_values(
        self,
        previous: &StoredValues,
        contents: ByName,
    ) -> Result<StoredValues, StorageError> {
        let key = self.values_key();
        if previous.damaged || contents.is_empty() {
            self.secrets.remove(key.name()).await?;
        }
        if contents.is_empty() {
            return Ok(StoredValues::default());
        }
        let document = contents.clone();
        let encode = move || {
            let (mut encoder, mut values) = (Encoder::default(), BTreeMap::new());
            for (name, content) in BTreeMap::from_iter(&document) {
                values.insert(name, encoder.add(content)?);
            }
            encoder.finish(&values)
        };
        let address = self.address(key.name(), "forward-values", false);
        let version = previous.parts.as_ref().map(|parts| parts.version);
        let parts = self.secrets.write(address, version, encode).await?;
        Ok(StoredValues { contents, parts: Some(parts), damaged: false })
    }
}
