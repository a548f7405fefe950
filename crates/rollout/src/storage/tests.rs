//! The stored formats: what was written once must load for ever, and damage must never get through.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use confed_model::Digest;
use confed_planner::{Content, rollout::Revision};
use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{
    StorageError::{self, Damaged},
    Stored,
    content::{Decoder, Encoder, parse},
    packing::{Header, LARGEST, pack, unpack},
};

/// Secrets as the operator wrote them in format 1, in mid-rollout. Never regenerate them.
const STATE: &str = include_str!("../../fixtures/state-1.json");
const CHECKPOINT: &str = include_str!("../../fixtures/checkpoint-1.json");

fn open(secrets: &[Value]) -> Result<Vec<u8>, StorageError> {
    let secrets: Vec<_> = serde_json::from_value(json!(secrets)).unwrap();
    unpack(&Header::of(&secrets[0])?, &secrets)
}

fn seal(document: &[u8]) -> Vec<Value> {
    pack(&document.to_vec().into()).unwrap().1.into_iter().map(|secret| json!(secret)).collect()
}

fn document(fixture: &str) -> Vec<u8> {
    open(&[serde_json::from_str(fixture).unwrap()]).unwrap()
}

pub(super) fn stored_state() -> Value {
    serde_json::from_slice(&document(STATE)).unwrap()
}

/// The fixture's revision and salt.
fn identity() -> (Revision, String) {
    let stored = parse::<Stored>(&document(STATE)).unwrap();
    (stored.state.assigned().unwrap().clone(), stored.salt.to_string())
}

fn load(secrets: &[Value], (revision, salt): &(Revision, String)) -> Result<Content, StorageError> {
    decode(&open(secrets)?, revision, salt)
}

fn decode(document: &[u8], revision: &Revision, salt: &str) -> Result<Content, StorageError> {
    Decoder::default().decode(parse(document)?, revision, salt)
}

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..5) {
            0 => bytes[at] ^= 1 << rng.u8(..7),
            1 => bytes[at] = *rng.choice(b"{}[]\",:-09e\\").unwrap(),
            2 => bytes.truncate(at + 1),
            3 => drop(bytes.splice(at..at, vec![b'['; rng.usize(1..300)])),
            _ => drop(bytes.splice(at..at, bytes[rng.usize(..=at)..at].to_vec())),
        }
    }
}

#[test]
fn a_state_of_format_1_loads_unchanged() {
    let document = document(STATE);
    let stored = parse::<Stored>(&document).unwrap();
    assert_eq!(json!(stored), serde_json::from_slice::<Value>(&document).unwrap());
    let state = &stored.state;
    assert_eq!(state.due(&"eu-1".into()), state.assigned());
    assert_eq!(state.due(&"eu-2".into()), state.last_good());
    assert!(state.assigned() != state.last_good() && state.follows_workloads());
}

#[test]
fn a_checkpoint_of_format_1_loads_unchanged_under_its_name() {
    let secret: Value = serde_json::from_str(CHECKPOINT).unwrap();
    let identity = identity();
    assert!(secret["metadata"]["name"].as_str().unwrap().ends_with(identity.0.as_str()));
    let content = load(&[secret], &identity).unwrap();
    let as_json = |document: &[u8]| serde_json::from_slice::<Value>(document).unwrap();
    let mut encoder = Encoder::default();
    let checkpoint = encoder.add(&content).unwrap();
    let encoded = encoder.finish(&checkpoint).unwrap();
    assert_eq!((encoded.format, as_json(&encoded.bytes)), (1, as_json(&document(CHECKPOINT))));
    assert_eq!((content.items.len(), content.overrides.len()), (2, 1));
    let config = content.items.values().find(|item| item.substitute).unwrap();
    assert_eq!(config.body.as_ref().unwrap().to_value()["data"]["v"], "v2 \u{85}\r\n🙂");
}

#[test]
fn a_checkpoint_is_refused_under_another_name_or_salt() {
    let (secrets, (revision, salt)) = (seal(&document(CHECKPOINT)), identity());
    for identity in [("r0000000000".into(), salt), (revision, "other".into())] {
        assert_eq!(
            load(&secrets, &identity),
            Err(Damaged("it holds the content of another revision"))
        );
    }
}

#[test]
fn random_damage_gives_an_error_or_the_very_same_content() {
    let (identity, checkpoint, state) = (identity(), document(CHECKPOINT), document(STATE));
    let sealed = seal(&checkpoint);
    let original = load(&sealed, &identity).unwrap();
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let mut secrets = sealed.clone();
        let key = if rng.bool() { "header" } else { "payload" };
        let mut bytes = BASE64.decode(secrets[0]["data"][key].as_str().unwrap()).unwrap();
        mutate(&mut rng, &mut bytes);
        secrets[0]["data"][key] = BASE64.encode(bytes).into();

        // Damage inside a sound wrapping gets past the checksum.
        let (mut checkpoint, mut state) = (checkpoint.clone(), state.clone());
        mutate(&mut rng, &mut checkpoint);
        let inside = decode(&checkpoint, &identity.0, &identity.1);
        for loaded in [load(&secrets, &identity), inside].into_iter().flatten() {
            assert!(loaded == original, "seed {seed}");
        }
        mutate(&mut rng, &mut state);
        if let Err(error) = parse::<Stored>(&state) {
            assert_eq!(error, Damaged("its content cannot be read"), "seed {seed}");
        }
    }
}

#[test]
fn a_decompression_bomb_is_cut_off_at_the_length_that_it_claims() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&vec![0; 4 << 20]).unwrap();
    // Without its end, a reader that went all the way would fail in another way.
    let mut bomb = encoder.finish().unwrap();
    bomb.truncate(bomb.len() - 20);
    let with_header = |format: u32, parts: usize, size: usize| {
        let digest = Digest::of_bytes(&bomb).to_string();
        let header = json!({"format": format, "parts": parts, "size": size, "digest": digest});
        let data =
            json!({"header": BASE64.encode(header.to_string()), "payload": BASE64.encode(&bomb)});
        open(&[json!({"data": data})]).unwrap_err()
    };
    assert_eq!(with_header(1, 1, 1000), Damaged("its length does not match"));
    assert_eq!(with_header(1, 1, LARGEST + 1), Damaged("its header makes no sense"));
    assert_eq!(with_header(1, usize::MAX, 1000), Damaged("its header makes no sense"));
    assert_eq!(with_header(3, 1, 1000), StorageError::NewerFormat(3));
}

#[test]
fn a_large_document_is_split_and_needs_every_part_in_order() {
    let mut document = vec![0; 1700 << 10];
    Rng::with_seed(1).fill(&mut document);
    let mut secrets = seal(&document);
    assert_eq!(secrets.len(), 3);
    assert!(open(&secrets).unwrap() == document);
    secrets.swap(1, 2);
    assert_eq!(open(&secrets).unwrap_err(), Damaged("its checksum does not match"));
}

#[test]
fn the_state_of_a_thousand_members_with_five_consumers_each_fits_in_one_secret() {
    let mut stored = stored_state();
    let (record, mut rng) = (stored["state"]["members"]["eu-1"].clone(), Rng::with_seed(1));
    for member in 0..1000 {
        let mut record = record.clone();
        let consumers = (0..5).map(|number| {
            let mut consumer = record["consumers"][0].clone();
            consumer["workload"]["name"] = format!("workload-{number}").into();
            consumer["since"] =
                json!(jiff::Timestamp::from_millisecond(rng.i64(0..600_000)).unwrap());
            consumer
        });
        record["consumers"] = consumers.collect();
        record["delivered"]["fingerprint"] = format!("{:016x}", rng.u64(..)).into();
        stored["state"]["members"][format!("member-{member}")] = record;
    }
    let secrets = seal(stored.to_string().as_bytes());
    assert_eq!(secrets.len(), 1);
    assert_eq!(parse::<Stored>(&open(&secrets).unwrap()).unwrap().state.dues().count(), 1003);
}
