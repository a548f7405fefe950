//! The labels and annotations that confed puts on objects. All of them are stored formats.

/// The API group of confed's resources, and the prefix of its marks.
pub const GROUP: &str = "confed.dev";

/// The field manager of confed's writes.
pub const FIELD_MANAGER: &str = "confed";

/// Label on every copy: the name of the installation that made it.
pub const FEDERATION: &str = "confed.dev/federation";

/// Annotation on every copy: its [`Owner`](crate::Owner).
pub const OWNER: &str = "confed.dev/owner";

/// Annotation on every copy: its source on the host, as `namespace/name` or `name`. For an object
/// from a bundle it is `namespace/bundle/name`, with the namespace of the bundle.
pub const SOURCE: &str = "confed.dev/source";

/// Annotation on every copy: its own `namespace/name`, so that a clone of it is not taken for a copy.
pub const TARGET: &str = "confed.dev/target";

/// Annotation on every copy: the [`Digest`](crate::Digest) of what confed last asked for.
pub const DIGEST: &str = "confed.dev/digest";

/// Annotation on a copied ConfigMap or Secret: the labels that came from the source, with commas.
pub const LABELS: &str = "confed.dev/labels";

/// Annotation on a copied ConfigMap or Secret: the annotations that came from the source.
pub const ANNOTATIONS: &str = "confed.dev/annotations";

/// Annotation on a copy of another kind: `2`. Without it, the copy has the host's defaults.
pub const FORMAT: &str = "confed.dev/format";

/// Annotation on a copied ServiceAccount: the `imagePullSecrets` that came from the source, with commas.
pub const PULL_SECRETS: &str = "confed.dev/pull-secrets";

/// Annotation on a copy: what the member warned of when it was last written.
pub const WARNING: &str = "confed.dev/warning";

/// Annotation on a member's namespace that `createNamespace` made: the installation's name.
pub const CREATED_BY: &str = "confed.dev/created-by";

/// Label on confed's own objects, such as credentials and checkpoints, which are never copied.
/// Its value says what the object is.
pub const INTERNAL: &str = "confed.dev/internal";

/// kubectl's annotation. It repeats the whole object, and changes with every edit of that.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The marks that make an object a copy. They never come from a source or an override.
pub const RESERVED: [&str; 12] = [
    FEDERATION,
    OWNER,
    SOURCE,
    TARGET,
    DIGEST,
    LABELS,
    ANNOTATIONS,
    FORMAT,
    PULL_SECRETS,
    WARNING,
    CREATED_BY,
    INTERNAL,
];
