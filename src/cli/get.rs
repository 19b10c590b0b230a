//! `get manifests` and `get images`, which need no cluster.

use clap::Args;
use semver::Version;
use serde_json::{Value, json};

use super::authoring::kubernetes_version;
use super::exit::{CommandError, Finished};
use super::flags::Output;
use crate::addon::arrival::Arrival;
use crate::addon::channel::Entry;
use crate::addon::installed::Installation;
use crate::addon::overrides::images;
use crate::k8s::object::Object;
use crate::k8s::text::{MASK, counted, yaml};
use crate::plan::Policy;
use crate::plan::diff::{MaskedDiff, Masking};
use crate::plan::error::{Error, Problem};
use crate::plan::select::select;
use crate::reconcile::load::{HashPolicy, Loader, manifest_location};
use crate::report::overrides::{ImageRow, ImagesReport};
use crate::source::{Location, Sources};

#[derive(Args)]
pub struct ChannelArgs {
    /// The channels and overrides files, as one apply would take them
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,
    /// Only this addon; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Choose the entries for this version, such as 1.35 [default: the newest]
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version)]
    kubernetes_version: Option<Version>,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct ManifestsArgs {
    #[command(flatten)]
    channels: ChannelArgs,
    /// Print the objects of an upgrade, where those of an install differ
    #[arg(long)]
    is_upgrade: bool,
}

impl ManifestsArgs {
    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let arrival = match self.is_upgrade {
            true => Arrival::Upgrade,
            false => Arrival::Install,
        };
        self.channels.manifests(sources, arrival).await
    }
}

impl ChannelArgs {
    /// Each addon's name, what `prepare` makes of its entry, and its final objects.
    async fn load<T>(
        &self,
        sources: &Sources,
        prepare: impl Fn(&mut Entry) -> T,
    ) -> Result<Vec<(String, T, Vec<Object>)>, CommandError> {
        let (loader, mut channels) = (Loader::new(sources, None), Vec::new());
        let locations = self
            .urls
            .iter()
            .map(|url| Location::parse(url))
            .collect::<Result<Vec<_>, _>>()?;
        for at in &locations {
            channels.push(loader.channel(at).await);
        }
        if self.kubernetes_version.is_none()
            && channels
                .iter()
                .flat_map(|it| &it.entries)
                .any(|entry| !entry.range_text.is_empty())
        {
            tracing::warn!(
                "some entries are for certain Kubernetes versions, and those for the newest are taken; --kubernetes-version chooses another"
            );
        }
        let version = self
            .kubernetes_version
            .clone()
            .unwrap_or(Version::new(1, 999, 0));
        let mut facts = select(
            channels,
            version,
            Installation::default(),
            &Policy::default(),
        );
        facts.keep_only(&self.only)?;
        facts
            .pass
            .warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let (mut addons, mut errors) = (Vec::new(), facts.pass.errors);
        for mut addon in facts
            .addons
            .into_iter()
            .filter(|addon| addon.skip.is_none())
        {
            let Some(mut offer) = addon.offer.filter(|_| addon.errors.is_empty()) else {
                errors.append(&mut addon.errors);
                continue;
            };
            let prepared = prepare(&mut offer.entry);
            let (channel, entry) = (&locations[offer.source], &offer.entry);
            let at = manifest_location(channel, entry)?;
            match loader
                .addon(&at, entry, HashPolicy::Check(&entry.manifest_hash))
                .await
            {
                Ok(loaded) => {
                    let (name, unreadable) = (addon.key.name, loaded.parsed.unreadable());
                    if unreadable > 0 {
                        let objects = counted(unreadable, "encrypted object");
                        tracing::warn!(
                            "addon {name:?}: no age key fits {at}, so this leaves out {objects}"
                        );
                    }
                    addons.push((name, prepared, loaded.objects));
                }
                Err(error) => errors.extend(
                    error
                        .messages(&at.to_string(), &channel.to_string(), entry)
                        .into_iter()
                        .map(|it| Error::of_addon(&addon.key, Problem::File(it))),
                ),
            }
        }
        // Part of a list would pass for the whole in a pipe.
        if errors.is_empty() {
            Ok(addons)
        } else {
            Err(CommandError(Error::summarised(&errors).join("\n")))
        }
    }

    async fn manifests(
        self,
        sources: &Sources,
        arrival: Arrival,
    ) -> Result<Finished, CommandError> {
        let mut addons = self.load(sources, |_| ()).await?;
        for (name, (), objects) in &mut addons {
            if arrival == Arrival::Install && objects.iter().any(|it| Arrival::of(it).is_some()) {
                tracing::warn!(
                    "addon {name:?}: these are the objects of an install, and an upgrade has others; --is-upgrade prints those"
                );
            }
            *objects = arrival.select(objects);
        }
        let masked = |object: &Object| match object.is_confidential() {
            true => MaskedDiff::new(Masking::of(object), Value::Null, object.value())
                .map_sides(|side| side)[1]
                .take(),
            false => object.value(),
        };
        let objects = || {
            addons.iter().flat_map(|(name, (), objects)| {
                objects.iter().map(move |object| (name, masked(object)))
            })
        };
        let stdout = match self.output.is_text() {
            true => objects()
                .map(|(name, object)| format!("---\n# addon: {name}\n{}", yaml(&object)))
                .collect(),
            false => self
                .output
                .render(&json!({"apiVersion": "v1", "kind": "List", "items": objects().map(|it| it.1).collect::<Value>()}), |_| {
                    String::new()
                }),
        };
        Ok(Finished { stdout, code: 0 })
    }

    pub async fn images(self, sources: &Sources) -> Result<Finished, CommandError> {
        let mut report = ImagesReport::default();
        for (addon, moved, objects) in self.load(sources, Entry::take_image_rules).await? {
            for object in objects.iter().filter(|object| images::may_have(object)) {
                if object.is_decrypted {
                    tracing::warn!(
                        "addon {addon:?}: the images of {} are masked, as it holds a decrypted value",
                        object.id
                    );
                }
                images::visit(&mut object.value(), &mut |image, is_certain| {
                    let after = moved(image).or_else(|| is_certain.then(|| image.to_owned()))?;
                    let shown = |image| {
                        if object.is_decrypted {
                            MASK.to_owned()
                        } else {
                            image
                        }
                    };
                    report.images.insert(ImageRow {
                        addon: addon.clone(),
                        before: shown(image.to_owned()),
                        after: shown(after),
                    });
                    None
                });
            }
        }
        Ok(Finished {
            stdout: self.output.render(&report, |style| report.render(style)),
            code: 0,
        })
    }
}
