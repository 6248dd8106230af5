//! An archive in an object store or a directory. Nothing here replaces or deletes an object.

use std::fmt;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::ledger::{Archive, MAX_SMALL_FILE_BYTES};

/// A segment goes in one request, since an upload in parts cannot be create-only.
const LONGEST_REQUEST: Duration = Duration::from_secs(15 * 60);
/// Before the name of a service's variable, it makes that the archive's alone.
const OWN_PREFIX: &str = "WITNESS_";
const FETCHES_AT_ONCE: usize = 16;
/// Several times what a segment grows to.
const MAX_OBJECT_BYTES: u64 = 1 << 30;
/// A server could list objects for ever. Hourly checkpoints with three tokens each reach this in half a century.
const MAX_OBJECTS: usize = 2_000_000;
/// That listing is not a stream, so only time can end it. One request brings a thousand hosts.
const LONGEST_LIST_OF_HOSTS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Service {
    Directory,
    Amazon,
    Google,
    Azure,
}

impl Service {
    /// How the names of its variables start.
    fn prefix(self) -> Option<&'static str> {
        match self {
            Self::Directory => None,
            Self::Amazon => Some("AWS_"),
            Self::Google => Some("GOOGLE_"),
            Self::Azure => Some("AZURE_"),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoreAddress {
    service: Service,
    /// A URL, or a directory's absolute path.
    place: String,
    /// The service's own variables, which hold its credentials. A recorder behind sudo would not see them.
    variables: Vec<(String, String)>,
}

impl StoreAddress {
    pub fn parse(typed: &str) -> Result<Self> {
        let typed = typed.strip_prefix("file://").unwrap_or(typed);
        let service = match typed.split_once("://").map(|(scheme, _)| scheme) {
            None => {
                let path: std::path::PathBuf = std::path::absolute(typed)?.components().collect();
                return Ok(Self {
                    service: Service::Directory,
                    place: path.display().to_string(),
                    variables: Vec::new(),
                });
            }
            Some("s3") => Service::Amazon,
            Some("gs") => Service::Google,
            Some("az") => Service::Azure,
            Some(_) => bail!("an archive is a directory, or a URL that starts with s3://, gs:// or az://"),
        };
        let is_plain = |url: Url| url.has_host() && url.query().is_none() && url.username().is_empty();
        ensure!(Url::parse(typed).is_ok_and(is_plain), "an archive's URL has a bucket and a prefix, and nothing else");
        let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let (own, shared): (Vec<_>, _) = all
            .filter(|(name, _)| service.prefix().is_some_and(|prefix| plain(name).starts_with(prefix)))
            .partition(|(name, _)| name.starts_with(OWN_PREFIX));
        // Never some of each, which could send one's credentials to the other's server.
        let variables = if own.is_empty() { shared } else { own };
        Ok(Self { service, place: typed.trim_end_matches('/').to_owned(), variables })
    }

    pub fn is_directory_without(&self, host: &str) -> bool {
        self.service == Service::Directory && !Path::new(&self.place).join(host).exists()
    }

    /// Whether a variable is for an archive alone, whichever service that has.
    pub fn is_reserved(name: &str) -> bool {
        let mut prefixes = [Service::Amazon, Service::Google, Service::Azure].into_iter().filter_map(Service::prefix);
        name.strip_prefix(OWN_PREFIX).is_some_and(|name| prefixes.any(|prefix| name.starts_with(prefix)))
    }

    /// How the names of its variables start, if other programs look for the same ones.
    pub fn shared_prefix(&self) -> Option<&'static str> {
        self.service.prefix().filter(|prefix| self.variables.iter().any(|(name, _)| name.starts_with(prefix)))
    }

    fn connect(&self, host: Option<&str>) -> Result<Box<dyn ObjectStore>> {
        let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
        let client = ClientOptions::new().with_timeout(LONGEST_REQUEST);
        macro_rules! configured {
            ($builder:expr) => {{
                let known = self
                    .variables
                    .iter()
                    .filter_map(|(name, value)| Some((plain(name).to_lowercase().parse().ok()?, value)));
                let builder = $builder.with_url(&self.place).with_retry(retry).with_client_options(client);
                let store = known.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build()?;
                Box::new(PrefixStore::new(
                    store,
                    object_store::path::Path::from_url_path(Url::parse(&self.place)?.path())?,
                ))
            }};
        }
        Ok(match self.service {
            // Object lock refuses an upload that has no checksum.
            Service::Amazon => configured!(AmazonS3Builder::new().with_checksum_algorithm(Checksum::SHA256)),
            Service::Google => configured!(GoogleCloudStorageBuilder::new()),
            Service::Azure => configured!(MicrosoftAzureBuilder::new()),
            Service::Directory => {
                // The store makes files that anyone can read.
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o750)
                    .create(Path::new(&self.place).join(host.unwrap_or_default()))?;
                Box::new(LocalFileSystem::new_with_prefix(&self.place)?.with_fsync(true))
            }
        })
    }
}

/// A variable's name as its service knows it.
fn plain(name: &str) -> &str {
    name.strip_prefix(OWN_PREFIX).unwrap_or(name)
}

impl fmt::Display for StoreAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.place)
    }
}

pub struct Store {
    objects: Box<dyn ObjectStore>,
    runtime: Runtime,
}

impl Store {
    /// `host` is the one that is about to write to it.
    pub fn open(address: &StoreAddress, host: Option<&str>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { objects: address.connect(host)?, runtime })
    }

    /// Durable on return. False if the name was taken, by something else than the file. The file must never change.
    pub fn create(&self, name: &str, file: &File) -> Result<bool> {
        // SAFETY: only root can write to a ledger, and a recorder never changes a file that it has closed.
        let (name, contents) = (name.into(), Bytes::from_owner(unsafe { memmap2::Mmap::map(file) }?));
        self.runtime.block_on(async {
            match self.objects.put_opts(&name, contents.clone().into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => {}
                sent => return Ok(sent.map(|_| true)?),
            }
            let (mut chunks, mut rest) = (self.objects.get(&name).await?.into_stream(), &contents[..]);
            while let Some(chunk) = chunks.try_next().await? {
                let Some(after) = rest.strip_prefix(&chunk[..]) else { return Ok(false) };
                rest = after;
            }
            Ok(rest.is_empty())
        })
    }

    /// `None` if there is no such object.
    pub fn size_of(&self, name: &str) -> Result<Option<u64>> {
        match self.runtime.block_on(self.objects.head(&name.into())) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.size)),
        }
    }

    pub fn hosts(&self) -> Result<Vec<String>> {
        let listing =
            async { tokio::time::timeout(LONGEST_LIST_OF_HOSTS, self.objects.list_with_delimiter(None)).await };
        let Ok(listing) = self.runtime.block_on(listing) else {
            bail!("its list of hosts took more than {} s: name one HOST", LONGEST_LIST_OF_HOSTS.as_secs());
        };
        let listing = listing?;
        let names = listing.common_prefixes.iter().filter_map(|prefix| prefix.filename());
        Ok(names.filter(|name| Archive::is_host(name)).map(str::to_owned).collect())
    }

    /// Copies those objects under a prefix that are wanted to `directory`, each with the store's time for it.
    pub fn fetch(&self, prefix: &str, is_wanted: impl Fn(&str) -> bool, directory: &Path) -> Result<()> {
        let fetch = async |object: ObjectMeta| {
            // The store's paths have no `..` and never start with a slash.
            let path = directory.join(object.location.as_ref());
            std::fs::create_dir_all(path.parent().unwrap_or(directory))?;
            let mut file = File::create(&path).with_context(|| format!("cannot write to {}", directory.display()))?;
            let (mut chunks, mut left) = (self.objects.get(&object.location).await?.into_stream(), object.size);
            while let Some(chunk) = chunks.try_next().await? {
                left = (left.checked_sub(chunk.len() as u64))
                    .with_context(|| format!("{} is longer than its listing says", object.location))?;
                file.write_all(&chunk).with_context(|| format!("cannot write to {}", directory.display()))?;
            }
            Ok(file.set_modified(object.last_modified.into())?)
        };
        self.runtime.block_on(async {
            let mut objects: Vec<_> =
                self.objects.list(Some(&prefix.into())).take(MAX_OBJECTS + 1).try_collect().await?;
            ensure!(objects.len() <= MAX_OBJECTS, "{prefix} has more than {MAX_OBJECTS} objects");
            objects.retain(|object| is_wanted(object.location.as_ref()));
            check_room(&objects, directory)?;
            stream::iter(objects).map(fetch).buffer_unordered(FETCHES_AT_ONCE).try_collect().await
        })
    }
}

/// Before any of them is fetched.
fn check_room(objects: &[ObjectMeta], directory: &Path) -> Result<()> {
    for ObjectMeta { location, size, .. } in objects {
        let is_segment = matches!(location.extension(), Some("sqlite" | "sqlite-wal"));
        let most = if is_segment { MAX_OBJECT_BYTES } else { MAX_SMALL_FILE_BYTES };
        ensure!(*size <= most, "{location} is longer than {most} bytes");
    }
    let disk = nix::sys::statvfs::statvfs(directory)?;
    let blocks: u64 = objects.iter().map(|object| object.size.div_ceil(disk.fragment_size().max(1))).sum();
    ensure!(
        disk.blocks() == 0 || blocks <= disk.blocks_available(),
        "its copy needs {}, which {} has no room for: set TMPDIR, or name one HOST/LEDGER",
        bytesize::ByteSize(blocks * disk.fragment_size()),
        directory.parent().unwrap_or(directory).display()
    );
    Ok(())
}
