//! A revision's content as a document.
//!
//! In format 1 each item has its body. In format 2 an item can instead refer to an equal body earlier in
//! the document, or to one that has a document of its own, which all revisions of a rollout share.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use confed_api::{Override, Problem, Target};
use confed_model::{Digest, Kind, MemberName, ObjectKey};
use confed_planner::{Content, Item, copy::Body, rollout::Revision};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};

use super::{
    StorageError::{self, Damaged},
    packing::{Document, LARGEST},
};

/// A smaller body is repeated, so that most checkpoints stay in format 1.
const WORTH_A_REFERENCE: usize = 1 << 10;
const WORTH_A_DOCUMENT: usize = 32 << 10;
/// About what an item takes besides its body.
const ITEM: usize = 200;

pub(super) const UNWRITABLE: StorageError = Damaged("it cannot be written as JSON");
const UNREADABLE: StorageError = Damaged("its content cannot be read");

/// Bodies by the IDs of their documents.
pub(super) type Bodies = HashMap<String, Body>;

#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    items: Vec<StoredItem>,
    /// Values that users wrote are read on their own, so that all of JSON's depth is theirs.
    overrides: Box<RawValue>,
    target: Option<Target>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredItem {
    key: ObjectKey,
    source: ObjectKey,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bundle: Option<ObjectKey>,
    version: String,
    substitute: bool,
    needs: Vec<ObjectKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body: Option<Box<RawValue>>,
    /// The position of its body among those that are written out in the document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    same_as: Option<usize>,
    /// The ID of its body's own document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body_id: Option<String>,
    /// The source of each member, if that differs. The body only stands for these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parts: Option<BTreeMap<MemberName, StoredPart>>,
}

#[derive(Serialize, Deserialize)]
struct StoredPart {
    source: ObjectKey,
    body: Result<Box<RawValue>, Problem>,
}

impl StoredPart {
    fn into_part_of(self, item: &Item) -> Result<Arc<Item>, StorageError> {
        let body = match self.body {
            Ok(body) => Ok(decode_body(item.key.kind(), body.get().as_bytes())?),
            Err(problem) => Err(problem),
        };
        let mut part = Item::new(item.key.clone(), self.source, &item.version, body);
        part.substitute = item.substitute;
        Ok(Arc::new(part))
    }
}

/// How `content` will be stored, as far as that can be told without encoding it.
pub(super) struct Layout {
    /// The bodies that get documents of their own.
    pub(super) separate: Bodies,
    /// About the size of the rest.
    pub(super) size: usize,
}

impl Layout {
    /// IDs are salted, so that they cannot be used to test a guess.
    pub(super) fn of(content: &Content, salt: &str) -> Result<Self, StorageError> {
        let mut distinct = HashMap::new();
        let mut size = content.items.len() * ITEM;
        for body in content.items.values().filter_map(|item| item.body.as_ref().ok()) {
            let is_new = distinct.insert(body.stored_digest(), body).is_none();
            let is_inline =
                body.size() < WORTH_A_DOCUMENT && (is_new || body.size() < WORTH_A_REFERENCE);
            size += if is_inline { body.size() } else { 0 };
        }
        let parts =
            content.items.values().filter_map(|item| item.parts()).flat_map(BTreeMap::values);
        size += parts.map(|part| ITEM + part.body.as_ref().map_or(0, Body::size)).sum::<usize>();
        let large = distinct.into_values().filter(|body| body.size() >= WORTH_A_DOCUMENT);
        let id = |body: &Body| Digest::of(&json!([salt, body.stored_digest().to_string()]));
        let separate: Bodies = large.map(|body| (id(body).to_string(), body.clone())).collect();
        if size + separate.values().map(Body::size).sum::<usize>() > LARGEST {
            return Err(StorageError::TooLarge);
        }
        Ok(Self { separate, size })
    }
}

/// Encodes the contents of one document.
#[derive(Default)]
pub(super) struct Encoder {
    ids: HashMap<Digest, String>,
    positions: HashMap<Digest, usize>,
    written: usize,
    size: usize,
    has_references: bool,
}

impl Encoder {
    /// An encoder that leaves out the `separate` bodies.
    pub(super) fn new(separate: &Bodies) -> Self {
        let ids = separate.iter().map(|(id, body)| (body.stored_digest(), id.clone()));
        Self { ids: ids.collect(), ..Self::default() }
    }

    pub(super) fn add(&mut self, content: &Content) -> Result<Checkpoint, StorageError> {
        let mut items: Vec<_> = content.items.values().collect();
        items.sort_unstable_by_key(|item| &item.key);
        let items = items.into_iter().map(|item| self.item(item)).collect::<Result<_, _>>()?;
        let overrides = self.raw(&content.overrides)?;
        Ok(Checkpoint { items, overrides, target: content.target.clone() })
    }

    /// The document for `whole`, which is made of what [`add`](Self::add) gave.
    pub(super) fn finish(self, whole: &impl Serialize) -> Result<Document, StorageError> {
        let bytes = serde_json::to_vec(whole).map_err(|_| UNWRITABLE)?;
        Ok(Document { bytes, format: if self.has_references { 2 } else { 1 } })
    }

    fn item(&mut self, item: &Item) -> Result<StoredItem, StorageError> {
        let body = item.body.as_ref().map_err(|_| Damaged("one of its sources is missing"))?;
        let digest = body.stored_digest();
        let mut stored = StoredItem {
            key: item.key.clone(),
            source: item.source.clone(),
            bundle: item.bundle.clone(),
            version: item.version.clone(),
            substitute: item.substitute,
            needs: item.needs.clone(),
            body: None,
            same_as: self.positions.get(&digest).copied(),
            body_id: self.ids.get(&digest).cloned(),
            parts: item.parts().map(|_| BTreeMap::new()),
        };
        for (member, part) in item.parts().into_iter().flatten() {
            let body = match &part.body {
                Ok(body) => Ok(self.raw(&body.to_stored())?),
                Err(problem) => Err(problem.clone()),
            };
            let part = StoredPart { source: part.source.clone(), body };
            stored.parts.get_or_insert_default().insert(member.clone(), part);
        }
        if stored.same_as.is_some() || stored.body_id.is_some() {
            self.has_references = true;
        } else {
            stored.body = Some(self.raw(&body.to_stored())?);
            self.positions
                .extend((body.size() >= WORTH_A_REFERENCE).then_some((digest, self.written)));
            self.written += 1;
        }
        Ok(stored)
    }

    fn raw(&mut self, value: &impl Serialize) -> Result<Box<RawValue>, StorageError> {
        let raw = serde_json::value::to_raw_value(value).map_err(|_| UNWRITABLE)?;
        self.size += raw.get().len();
        if self.size > LARGEST { Err(StorageError::TooLarge) } else { Ok(raw) }
    }
}

impl Checkpoint {
    /// The IDs of the bodies that it lacks, each with its kind.
    pub(super) fn separate(&self) -> HashMap<String, Kind> {
        let ids =
            self.items.iter().filter_map(|it| Some((it.body_id.clone()?, it.key.kind().clone())));
        ids.collect()
    }
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, StorageError> {
    serde_json::from_slice(json).map_err(|_| UNREADABLE)
}

pub(super) fn decode_body(kind: &Kind, json: &[u8]) -> Result<Body, StorageError> {
    Body::new(kind, parse(json)?).map_err(|_| UNREADABLE)
}

/// Decodes the contents of one document, in the order in which they were encoded.
#[derive(Default)]
pub(super) struct Decoder {
    separate: Bodies,
    written: Vec<Body>,
}

impl Decoder {
    pub(super) fn new(separate: Bodies) -> Self {
        Self { separate, written: Vec::new() }
    }

    /// The content of `checkpoint`, if it is that of `revision`.
    pub(super) fn decode(
        &mut self,
        checkpoint: Checkpoint,
        revision: &Revision,
        salt: &str,
    ) -> Result<Content, StorageError> {
        let mut items = Vec::new();
        for stored in checkpoint.items {
            let body = match (&stored.body, stored.same_as, &stored.body_id) {
                (Some(body), ..) => {
                    self.written.push(decode_body(stored.key.kind(), body.get().as_bytes())?);
                    self.written.last()
                }
                (_, Some(position), _) => self.written.get(position),
                (.., id) => id.as_ref().and_then(|id| self.separate.get(id)),
            };
            let body = body.ok_or(UNREADABLE)?.clone();
            let mut item = Item::new(stored.key, stored.source, &stored.version, Ok(body));
            (item.substitute, item.needs) = (stored.substitute, stored.needs);
            item.bundle = stored.bundle;
            if let Some(parts) = stored.parts {
                let parts =
                    parts.into_iter().map(|(member, it)| Ok((member, it.into_part_of(&item)?)));
                let parts = parts.collect::<Result<_, StorageError>>()?;
                item = item.with_parts(parts);
            }
            items.push(Arc::new(item));
        }
        let overrides: Vec<Override> = parse(checkpoint.overrides.get().as_bytes())?;
        let content = Content::new(items, overrides, checkpoint.target);
        if Revision::of(&content, salt) == *revision {
            Ok(content)
        } else {
            Err(Damaged("it holds the content of another revision"))
        }
    }
}
