//! Runs the live reads that a step returns, and keeps their answers for the next step.

use std::{collections::HashMap, sync::Arc, time::Duration};

use confed_client::{Cause, Error};
use confed_model::{Digest, ObjectKey, marks};
use confed_planner::{
    Content, Item,
    copy::{Body, managed_content, observe},
    rollout::{CopyDigests, MemberRead, Revision, Sample, Workload},
};
use futures::{FutureExt, StreamExt, TryStreamExt, future::OptionFuture, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{
        Semaphore,
        oneshot::{self, error::TryRecvError},
    },
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Context, members::MemberCache};
use crate::{MemberClient, catalog::ByName, consumers::ConsumerIndex};

const READS_IN_FLIGHT: usize = 4;
const CHECKS_IN_FLIGHT: usize = 8;
/// For the key names in the copies of one member. They are held, and may be stored with the state.
const KEY_NAME_BYTES: usize = 4 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A member that takes longer than this to answer counts as having been unreachable.
const VERSION_TIMEOUT: Duration = Duration::from_secs(3);

/// A copy as it was read.
pub(super) enum LiveCopy {
    Absent,
    /// The write will fail too, and report why.
    Refused,
    /// If it is `marked` as confed's, the mark is `digests.body`.
    Present {
        digests: CopyDigests,
        marked: bool,
    },
}

/// One request of each is in flight at a time.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Copies,
    HeldValue(ObjectKey),
    Freshness,
    Check(String),
}

enum Answer {
    Copies(HashMap<ObjectKey, LiveCopy>),
    HeldValue(ObjectKey, Option<Content>),
    /// The member and its watches were current at this time.
    Fresh(Timestamp),
    Sample(Sample),
    Unreachable,
    /// The read failed, or a watch is behind the member.
    Inconclusive,
}

/// The reads in one member.
#[derive(Default)]
pub(super) struct Reads {
    in_flight: HashMap<Topic, (oneshot::Receiver<Answer>, AbortOnDropHandle<()>)>,
    /// Limits the reads of held values, of which there is one for each forward source.
    permits: Option<Arc<Semaphore>>,
    /// Valid until the next delivery.
    pub(super) copies: HashMap<ObjectKey, LiveCopy>,
    /// Valid for one step, since the member may be written to after it.
    pub(super) held_values: HashMap<ObjectKey, Option<Revision>>,
    pub(super) confirmed_at: Option<Timestamp>,
    /// The last of each check, by its name.
    pub(super) samples: HashMap<String, Arc<Sample>>,
}

impl Reads {
    /// Takes in the answers, and adds held values to `values`. Returns whether the member was unreachable.
    pub(super) fn collect(&mut self, salt: &str, values: &mut ByName) -> bool {
        let mut was_unreachable = false;
        self.held_values.clear();
        self.in_flight.retain(|_, (answer, _)| {
            match answer.try_recv() {
                Err(TryRecvError::Empty) => return true,
                Ok(Answer::Copies(copies)) => self.copies.extend(copies),
                Ok(Answer::HeldValue(key, content)) => {
                    let value = content.map(|it| (Revision::of(&it, salt), Arc::new(it)));
                    self.held_values.insert(key, value.as_ref().map(|(name, _)| name.clone()));
                    values.extend(value);
                }
                Ok(Answer::Fresh(began)) => self.confirmed_at = Some(began),
                Ok(Answer::Sample(it)) => {
                    _ = self.samples.insert(it.query.check.clone(), it.into())
                }
                Ok(Answer::Unreachable) => was_unreachable = true,
                Ok(Answer::Inconclusive) | Err(TryRecvError::Closed) => {}
            }
            false
        });
        was_unreachable
    }

    pub(super) fn forget_copies(&mut self) {
        self.copies.clear();
        self.in_flight.remove(&Topic::Copies);
    }

    pub(super) fn forget_freshness(&mut self) {
        self.confirmed_at = None;
        self.in_flight.remove(&Topic::Freshness);
    }
}

impl MemberCache {
    /// Starts `read`, unless one like it is in flight. Its answer wakes the driver.
    pub(super) fn start_read(
        &mut self,
        context: &Context,
        unstaged: &Content,
        read: MemberRead,
        now: Timestamp,
    ) {
        let Some(client) = self.client.clone() else { return };
        let (topic, request) = match read {
            MemberRead::Copies(keys) if keys.is_empty() => return,
            MemberRead::Copies(keys) => (Topic::Copies, read_copies(client, keys).boxed()),
            MemberRead::Freshness(workloads) => {
                let indexed = |key: ObjectKey| Some((self.index(key.namespace())?.clone(), key));
                let workloads = workloads.into_iter().filter_map(indexed).collect();
                (Topic::Freshness, check_freshness(client, workloads, now).map(Ok).boxed())
            }
            MemberRead::Metric(query) => {
                let shared = Arc::clone(&context.shared);
                let provider =
                    shared.tuning.borrow().metric_providers.get(&query.provider).cloned();
                let Some(provider) = provider.filter(|it| it.allows(context.owner.namespace()))
                else {
                    return;
                };
                // A member's own Prometheus takes no permit, so that a slow one holds up no other.
                let permits = provider.url.is_some().then(|| Arc::clone(&context.queries));
                let topic = Topic::Check(query.check.clone());
                let request = async move {
                    let _permit = OptionFuture::from(permits.map(Semaphore::acquire_owned)).await;
                    let time = (shared.clock)();
                    let reading = shared.providers.query(&query, &provider, &*client).await;
                    Ok(Answer::Sample(Sample { query, time, reading }))
                };
                (topic, request.boxed())
            }
            MemberRead::HeldValue(key) => {
                let Some(item) = unstaged.items.get(&key).cloned() else { return };
                let copies = unstaged.keys_in(&self.member.cluster, &key);
                let source = item.source_in(&self.member.cluster).clone();
                let (federation, target) =
                    (context.shared.federation.clone(), unstaged.target.clone());
                let new = || Arc::new(Semaphore::new(READS_IN_FLIGHT));
                let permits = Arc::clone(self.reads.permits.get_or_insert_with(new));
                let request = async move {
                    let _permit = permits.acquire().await;
                    let content = common_body(&*client, &federation, copies).await?.map(|body| {
                        let mut held = Item::new(item.key.clone(), source, &item.version, Ok(body));
                        held.bundle.clone_from(&item.bundle);
                        Content::new([held.into()], Vec::new(), target)
                    });
                    Ok(Answer::HeldValue(item.key.clone(), content))
                };
                (Topic::HeldValue(key), request.boxed())
            }
        };
        self.reads.in_flight.entry(topic).or_insert_with(|| {
            let ((sender, receiver), wakeup) = (oneshot::channel(), Arc::clone(&context.wakeup));
            let task = tokio::spawn(async move {
                let answer = request.await.unwrap_or_else(|error| {
                    tracing::debug!(%error, "cannot read a copy before a rollout");
                    Answer::Inconclusive
                });
                if matches!(answer, Answer::Unreachable | Answer::Inconclusive) {
                    sleep(RETRY_AFTER).await;
                }
                _ = sender.send(answer);
                wakeup.notify.notify_one();
            });
            (receiver, AbortOnDropHandle::new(task))
        });
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.cause(), Cause::Forbidden | Cause::KindMissing)
}

async fn read_copies(client: Arc<dyn MemberClient>, keys: Vec<ObjectKey>) -> Result<Answer, Error> {
    let (client, room) = (&*client, &Mutex::new(KEY_NAME_BYTES));
    let reads = stream::iter(keys).map(|key| async move {
        let copy = match client.get(&key).await {
            Ok(Some(object)) => {
                let mark = object["metadata"]["annotations"][marks::DIGEST].as_str();
                let mark = mark.and_then(Digest::parse);
                let digests = CopyDigests::of(&key, &object, mark.unwrap_or(Digest::of_bytes(b"")));
                let digests = digests.within(&mut room.lock());
                LiveCopy::Present { digests, marked: mark.is_some() }
            }
            Ok(None) => LiveCopy::Absent,
            Err(error) if is_refusal(&error) => LiveCopy::Refused,
            Err(error) => return Err(error),
        };
        Ok((key, copy))
    });
    reads.buffer_unordered(READS_IN_FLIGHT).try_collect().await.map(Answer::Copies)
}

/// The body that all of `copies` have. No namespace is to be given what only another had.
async fn common_body(
    client: &dyn MemberClient,
    federation: &str,
    copies: Vec<ObjectKey>,
) -> Result<Option<Body>, Error> {
    let mut common = None;
    for key in copies {
        let result = client.get(&key).await;
        let object = if result.as_ref().is_err_and(is_refusal) { None } else { result? };
        let copy = object.filter(|it| observe(federation, &key, it.clone()).is_some());
        let body = copy.and_then(|it| Body::new(key.kind(), managed_content(key.kind(), it)).ok());
        if body.is_none() || (common.is_some() && common != body) {
            return Ok(None);
        }
        common = body;
    }
    Ok(common)
}

async fn check_freshness(
    client: Arc<dyn MemberClient>,
    workloads: Vec<(Arc<ConsumerIndex>, ObjectKey)>,
    began: Timestamp,
) -> Answer {
    match timeout(VERSION_TIMEOUT, client.version()).await {
        Ok(Ok(_)) => {}
        // A hardened cluster, or a proxy in front of it, may refuse that path.
        Ok(Err(error)) if matches!(error.cause(), Cause::Forbidden | Cause::NotFound) => {}
        _ => return Answer::Unreachable,
    }
    let reads = stream::iter(workloads).map(|workload| is_current(&*client, workload));
    match reads.buffer_unordered(CHECKS_IN_FLIGHT).try_all(std::future::ready).await {
        Ok(true) => Answer::Fresh(began),
        Ok(false) => Answer::Inconclusive,
        Err(_) => Answer::Unreachable,
    }
}

/// Whether the index has the workload as it is, or at least receives its changes.
async fn is_current(
    client: &dyn MemberClient,
    (index, key): (Arc<ConsumerIndex>, ObjectKey),
) -> Result<bool, Error> {
    let before = index.lock().workload(&key).cloned();
    let live = client.get(&key).await?.map(|object| Workload::of(&key, object));
    let after = index.lock().workload(&key).cloned();
    Ok(after == live || after != before)
}
