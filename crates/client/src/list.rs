//! Paged lists.

use std::time::Duration;

use bytes::Bytes;
use confed_model::{ResourceVersion, Selector, budget::weight, json::text};
use serde_json::Value;

use crate::{Cause, Cluster, Error, Query, Resource, items::Splitter, transport::Reply};

const METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// The API server's own limit on a request.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// The server builds a page whole, so the first is small and the rest aim at `PAGE_BYTES`.
const FIRST_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;
const PAGE_BYTES: usize = 16 << 20;
/// The most memory that the objects of one `collect` may take.
const LARGEST_COLLECTION: usize = 128 << 20;
/// A server whose pages never end is given up on after this many.
const MOST_PAGES: usize = 100_000;
/// The most objects that `list` passes on.
const MOST_OBJECTS: usize = 500_000;

pub(crate) enum ListProgress {
    Item(Value),
    Complete(ResourceVersion),
}

/// A list in progress. It holds one item at a time.
pub(crate) struct Lister {
    cluster: Cluster,
    query: Query,
    resource: Resource,
    limit: usize,
    token: String,
    page: Option<Page>,
    pages: usize,
}

struct Page {
    reply: Reply,
    unread: Bytes,
    splitter: Splitter,
    bytes: usize,
    items: usize,
}

impl Cluster {
    /// Passes every object that `query` matches to `each`, and returns the version of that snapshot.
    ///
    /// One object is held at a time. After an error, what `each` was given is incomplete. For a
    /// [confined](Self::confined) cluster, each namespace is a snapshot, and the version is the last's.
    pub async fn list(
        &self,
        query: &Query,
        mut each: impl FnMut(Value),
    ) -> Result<ResourceVersion, Error> {
        let mut version = ResourceVersion::default();
        'parts: for part in self.parts(query).await? {
            let mut lister = Lister::new(self, part).await?;
            for _ in 0..=MOST_OBJECTS {
                match lister.next().await? {
                    ListProgress::Item(object) => each(object),
                    ListProgress::Complete(listed_at) => {
                        version = listed_at;
                        continue 'parts;
                    }
                }
            }
            return Err(Error::new(Cause::Server, "the list has more than 500,000 objects"));
        }
        Ok(version)
    }

    /// Every object that `query` matches, without `managedFields`. It fails if they take over 128 MiB.
    pub async fn collect(&self, query: &Query) -> Result<Vec<Value>, Error> {
        self.collect_within(query, |_| Ok(())).await
    }

    /// The same, as long as `admit` accepts the bytes that they take so far.
    pub async fn collect_within(
        &self,
        query: &Query,
        admit: impl Fn(usize) -> Result<(), Error>,
    ) -> Result<Vec<Value>, Error> {
        let (mut objects, mut size) = (Vec::new(), 0);
        for part in self.parts(query).await? {
            let mut lister = Lister::new(self, part).await?;
            while let ListProgress::Item(mut object) = lister.next().await? {
                object.pointer_mut("/metadata/managedFields").map(Value::take);
                size += weight(&object);
                if size > LARGEST_COLLECTION {
                    let message = format!("the server lists more than 128 MiB of {}", query.kind);
                    return Err(Error::new(Cause::Server, message));
                }
                admit(size)?;
                objects.push(object);
            }
        }
        Ok(objects)
    }

    /// The version that a list would have now, for the price of one object's metadata.
    pub(crate) async fn current_version(&self, query: &Query) -> Result<ResourceVersion, Error> {
        // With a label selector, the server might read every object to find one that matches.
        let query = Query { labels: Selector::default(), metadata_only: true, ..query.clone() };
        let mut lister = Lister { limit: 1, ..Lister::new(self, query).await? };
        let mut page = lister.open().await?;
        while page.next().await?.is_some() {}
        page.end(&mut lister.token)
    }
}

impl Lister {
    pub(crate) async fn new(cluster: &Cluster, query: Query) -> Result<Self, Error> {
        let resource = cluster.resource(&query.kind, query.version.as_deref()).await?;
        let cluster = cluster.clone();
        Ok(Self {
            cluster,
            query,
            resource,
            limit: FIRST_PAGE,
            token: String::new(),
            page: None,
            pages: 0,
        })
    }

    pub(crate) async fn next(&mut self) -> Result<ListProgress, Error> {
        loop {
            let mut page = match self.page.take() {
                Some(page) => page,
                None => self.open().await?,
            };
            if let Some(mut object) = page.next().await? {
                self.resource.stamp(&mut object);
                self.page = Some(page);
                return Ok(ListProgress::Item(object));
            }
            let version = page.end(&mut self.token)?;
            if self.token.is_empty() {
                return Ok(ListProgress::Complete(version));
            }
            let fitting = PAGE_BYTES / (page.bytes / page.items.max(1)).max(1);
            self.limit = fitting.clamp(1, LARGEST_PAGE);
        }
    }

    async fn open(&mut self) -> Result<Page, Error> {
        self.pages += 1;
        if self.pages > MOST_PAGES {
            return Err(Error::new(Cause::Server, "the list has more than 100,000 pages"));
        }
        let limit = self.limit.to_string();
        let parameters = [("limit", &*limit), ("continue", &*self.token)];
        let parameters = &parameters[..if self.token.is_empty() { 1 } else { 2 }];
        let Self { cluster, query, resource, .. } = self;
        let reply = query.send(cluster, resource, parameters, METADATA, PAGE_TIMEOUT).await?;
        Ok(Page { reply, unread: Bytes::new(), splitter: Splitter::default(), bytes: 0, items: 0 })
    }
}

impl Page {
    async fn next(&mut self) -> Result<Option<Value>, Error> {
        loop {
            if let Some(item) = self.splitter.next(&mut self.unread)? {
                self.items += 1;
                return Ok(Some(item));
            }
            let Some(chunk) = self.reply.chunk().await? else { return Ok(None) };
            self.bytes += chunk.len();
            self.unread = chunk;
        }
    }

    /// Returns the list's version and sets `token` to that of the next page, if there is one.
    fn end(&self, token: &mut String) -> Result<ResourceVersion, Error> {
        let list = self.splitter.finish()?;
        // Any other JSON that came with a 200 would read as "there are no objects".
        if list.get("items").is_none() || !list["metadata"].is_object() {
            return Err(Error::new(
                Cause::Server,
                "the answer is not a list; check the server's URL",
            ));
        }
        text(&list["metadata"]["continue"]).clone_into(token);
        Ok(ResourceVersion::of(&list))
    }
}
