//! The auth provider `oidc`: an ID token, and a refresh token that gets the next.
//!
//! kube's ignores the issuer's certificate authority, and does not save a new refresh token. Issuers
//! accept each one once, so that would log the user out of kubectl.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Uri,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
};
use kube::{Config, config::AuthProviderConfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::{Credential, basic, bearer, refresh::Refreshing};
use crate::{
    Cause, Error,
    kubeconfig::{ORIGIN, documents},
    transport::{REQUEST_TIMEOUT, Transport},
};

/// A token that ends sooner than this could end on the way to the server.
const MARGIN: Duration = Duration::from_secs(10);

pub(super) fn start(provider: &AuthProviderConfig) -> Result<Arc<Refreshing>, Error> {
    let origin = provider.other.get(ORIGIN).and_then(|it| serde_json::from_value(it.clone()).ok());
    let mut client = OidcClient { settings: provider.config.clone(), origin, is_first: true };
    Refreshing::shared(json!(provider).to_string(), Box::new(move || client.next()))
}

struct OidcClient {
    settings: HashMap<String, String>,
    /// The kubeconfig, and the name of the user in it.
    origin: Option<(String, String)>,
    is_first: bool,
}

impl OidcClient {
    fn next(&mut self) -> Result<(Credential, Option<SystemTime>), Error> {
        let is_good = |token: &String| expiry(token).is_none_or(|end| end > SystemTime::now());
        if !(std::mem::take(&mut self.is_first)
            && self.settings.get("id-token").is_some_and(is_good))
        {
            self.refresh().map_err(|error| {
                Error::new(Cause::Kubeconfig, format!("cannot refresh the OIDC id-token: {error}"))
            })?;
        }
        let token = self.setting("id-token")?;
        Ok((Credential { authorization: Some(bearer(token)?), certificate: None }, expiry(token)))
    }

    fn setting(&self, name: &str) -> Result<&str, Error> {
        let missing = || fault(format!("the auth-provider has no {name}; log in again"));
        self.settings.get(name).map(String::as_str).ok_or_else(missing)
    }

    fn refresh(&mut self) -> Result<(), Error> {
        // The caller may be inside a runtime, which cannot be blocked on from its own thread.
        let ask = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(fault)?.block_on(self.ask_issuer())
        };
        let answer = std::thread::scope(|scope| scope.spawn(ask).join());
        let answer = answer.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let field =
            |name: &str| answer[name].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        let token = field("id_token").ok_or_else(|| fault("the issuer gave no id_token"))?;
        self.settings.insert("id-token".into(), token);
        let is_rotated = field("refresh_token").is_some_and(|new| {
            self.settings.insert("refresh-token".into(), new.clone()) != Some(new)
        });
        let Some((file, user)) = &self.origin else { return Ok(()) };
        match self.save(file, user) {
            Err(error) if is_rotated => {
                Err(fault(format!("cannot save the new refresh-token in {file}: {error}")))
            }
            // The old refresh token gets another ID token next time.
            _ => Ok(()),
        }
    }

    async fn ask_issuer(&self) -> Result<Value, Error> {
        let (refresh_token, id) = (self.setting("refresh-token")?, self.setting("client-id")?);
        let secret = self.setting("client-secret").unwrap_or_default();
        let issuer = self.setting("idp-issuer-url")?.trim_end_matches('/');
        let discovery = format!("{issuer}/.well-known/openid-configuration");
        let (code, found) = self.send(&discovery, Request::new(Bytes::new())).await?;
        let endpoint = found["token_endpoint"].as_str();
        let endpoint = endpoint
            .ok_or_else(|| fault(format!("{discovery} answered {code}, with no token_endpoint")))?;

        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let encode =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let mut in_header = form(&grant);
        in_header.headers_mut().insert(AUTHORIZATION, basic(&encode(id), &encode(secret))?);
        let (mut code, mut answer) = self.send(endpoint, in_header).await?;
        // Issuers take the client's name in one of two places, and do not all say which.
        if code != 200 {
            let client = [("client_id", id), ("client_secret", secret)];
            (code, answer) = self.send(endpoint, form(&[grant, client].concat())).await?;
        }
        if code != 200 {
            let reason = answer["error"].as_str().unwrap_or("no reason");
            return Err(fault(format!("{issuer} answered {code} ({reason}); log in again")));
        }
        Ok(answer)
    }

    async fn send(&self, url: &str, request: Request<Bytes>) -> Result<(u16, Value), Error> {
        let not_a_url = || fault(format!("{url} is not a URL"));
        let mut parts = url.parse::<Uri>().map_err(|_| not_a_url())?.into_parts();
        let path = parts.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
        let mut config = Config::new(Uri::from_parts(parts).map_err(|_| not_a_url())?);
        config.root_cert = self.authority()?.map(|pem| {
            CertificateDer::pem_slice_iter(&pem).flatten().map(|der| der.to_vec()).collect()
        });
        let (issuer, path) = (Transport::new(config, None, None)?, path.ok_or_else(not_a_url)?);
        let (head, body) = issuer.send(path.as_str(), request, REQUEST_TIMEOUT).await?.into_parts();
        Ok((head.status.as_u16(), body.object().await.unwrap_or_default()))
    }

    fn authority(&self) -> Result<Option<Vec<u8>>, Error> {
        if let Ok(data) = self.setting("idp-certificate-authority-data") {
            let pem = BASE64_STANDARD.decode(data);
            return pem
                .map(Some)
                .map_err(|_| fault("idp-certificate-authority-data is not base64"));
        }
        let read =
            |path| fs::read(path).map_err(|error| fault(format!("cannot read {path}: {error}")));
        self.setting("idp-certificate-authority").ok().map(read).transpose()
    }

    /// Writes the tokens back, as kubectl does, and under kubectl's lock.
    fn save(&self, file: &str, user: &str) -> io::Result<()> {
        let file = fs::canonicalize(file)?;
        let lock = file.with_added_extension("lock");
        let mut copy = File::options().write(true).create_new(true).mode(0o600).open(&lock)?;
        let mut write = || {
            let unreadable = |_| io::Error::other("it is no longer a valid kubeconfig");
            let mut documents = documents(&fs::read(&file)?).map_err(unreadable)?;
            let lists = documents.iter_mut().filter_map(|it| it.get_mut("users")?.as_array_mut());
            let entry = lists.flatten().find(|entry| entry["name"] == user);
            let settings = entry.and_then(|it| it.pointer_mut("/user/auth-provider/config"));
            let settings = settings.and_then(Value::as_object_mut);
            let settings =
                settings.ok_or_else(|| io::Error::other("the user is no longer in it"))?;
            for name in ["id-token", "refresh-token"] {
                settings.insert(name.into(), self.settings.get(name).cloned().into());
            }
            let text = serde_saphyr::to_string_multiple(&documents).map_err(io::Error::other)?;
            copy.write_all(text.as_bytes())?;
            copy.set_permissions(fs::metadata(&file)?.permissions())?;
            copy.sync_all()?;
            fs::rename(&lock, &file)
        };
        write().inspect_err(|_| drop(fs::remove_file(&lock)))
    }
}

fn form(fields: &[(&str, &str)]) -> Request<Bytes> {
    let fields = fields.iter().filter(|(_, value)| !value.is_empty());
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let mut request = Request::new(body.into_bytes().into());
    *request.method_mut() = Method::POST;
    request.headers_mut().extend([
        (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
        (ACCEPT, HeaderValue::from_static("application/json")),
    ]);
    request
}

/// When `token` should no longer be sent, if it is a JWT that says so.
fn expiry(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    let since_epoch = Duration::try_from_secs_f64(seconds).ok()?.saturating_sub(MARGIN);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

fn fault(message: impl ToString) -> Error {
    Error::new(Cause::Kubeconfig, message.to_string())
}
