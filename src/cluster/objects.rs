//! Reads and writes of single objects.

use std::borrow::Cow;
use std::time::Duration;

use kube::core::params::{
    DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions, ValidationDirective,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Cluster;
use super::request::{JSON, METADATA, Request, decode};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{
    ADDON_MANAGER, ManagedFieldsEntry, Metadata, OWN_MANAGER, PartialObjectMetadata,
};
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::inert_json;

/// How often a conditional write is tried against an object that keeps changing.
pub const CONFLICT_ATTEMPTS: usize = 6;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct WithoutSpec {
    api_version: String,
    kind: String,
    metadata: Value,
    #[serde(default)]
    status: Value,
}

pub fn unless_absent<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) if error.is_absence() => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn apply_request(
    resource: &ApiResource,
    object: &Object,
    params: &PatchParams,
    accept: &'static str,
) -> Result<Request, ApiError> {
    // The server reads this body as YAML, which refuses some characters that JSON allows and folds
    // others, such as U+0085, into a space.
    let body = match inert_json(&String::from_utf8_lossy(object.json())) {
        Cow::Borrowed(_) => object.json().clone(),
        Cow::Owned(escaped) => escaped.into(),
    };
    let request = Request::to(resource, &object.id.namespace, accept, |api| {
        // An apply refuses unknown fields whatever this says. Otherwise the server would parse the
        // body a second time, only to look for repeated keys, of which our JSON has none.
        let params = params.clone().validation_ignore();
        api.patch(&object.id.name, &params, &Patch::Apply(()))
    })?;
    // The same `resourceVersion` would only meet the same conflict.
    let is_conditional = object.mentions("\"resourceVersion\"")
        && object.value()["metadata"]["resourceVersion"].is_string();
    Ok(request
        .with_body(body)
        .masked_if(object.is_decrypted)
        .retrying_conflicts(params.force && !is_conditional))
}

fn create_request(
    resource: &ApiResource,
    object: &Object,
    dry_run: bool,
    validation: ValidationDirective,
) -> Result<Request, ApiError> {
    let request = Request::to(resource, &object.id.namespace, METADATA, |api| {
        let mut request = api.create(&post_params(OWN_MANAGER, dry_run), Vec::new())?;
        // `PostParams` has no place for it.
        if let Ok(uri) =
            format!("{}&fieldValidation={}", request.uri(), validation.as_str()).parse()
        {
            *request.uri_mut() = uri;
        }
        Ok(request)
    })?;
    Ok(request
        .masked_if(object.is_decrypted)
        .with_body(object.json().clone()))
}

pub fn get_request(
    resource: &ApiResource,
    id: &ObjectId,
    accept: &'static str,
) -> Result<Request, ApiError> {
    Request::to(resource, &id.namespace, accept, |api| {
        api.get(&id.name, &GetParams::default())
    })
}

pub fn post_params(manager: &str, dry_run: bool) -> PostParams {
    PostParams {
        dry_run,
        field_manager: Some(manager.to_owned()),
    }
}

impl Cluster {
    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
    ) -> Result<Option<T>, ApiError> {
        unless_absent(self.call(&get_request(resource, id, JSON)?).await)
    }

    /// A CRD that is no older than `seen`. The server has that in its cache, and need not decode it.
    pub async fn get_crd<T: DeserializeOwned>(
        &self,
        seen: &Metadata,
    ) -> Result<Option<T>, ApiError> {
        let request = Request::to(&ApiResource::crds(), "", JSON, |api| {
            api.get(&seen.name, &GetParams::at(&seen.resource_version))
        })?;
        unless_absent(self.call(&request.with_large_reply()).await)
    }

    /// An object to judge. No verdict depends on a CRD's spec, which is large once parsed.
    pub async fn get_status(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        seen: &Metadata,
    ) -> Result<Option<Value>, ApiError> {
        if !id.is_crd() {
            return self.get(resource, id).await;
        }
        let found: Option<WithoutSpec> = self.get_crd(seen).await?;
        Ok(found.map(|found| json!(found)))
    }

    pub async fn metadata(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
    ) -> Result<Option<Metadata>, ApiError> {
        let found: Option<PartialObjectMetadata> =
            unless_absent(self.call(&get_request(resource, id, METADATA)?).await)?;
        Ok(found.map(|found| found.metadata))
    }

    /// Applies an addon's object. The whole reply is asked for only if `with_status`.
    pub async fn apply(
        &self,
        resource: &ApiResource,
        object: &Object,
        with_status: bool,
    ) -> Result<(Metadata, Option<Value>), ApiError> {
        let accept = if with_status { JSON } else { METADATA };
        let request = apply_request(
            resource,
            object,
            &PatchParams::apply(ADDON_MANAGER).force(),
            accept,
        )?;
        let to_judge = |reply: &[u8]| match object.id.is_crd() {
            true => decode::<WithoutSpec>(reply).map(|it| json!(it)),
            false => decode(reply),
        };
        let read = |reply: bytes::Bytes| {
            Ok((
                decode::<PartialObjectMetadata>(&reply)?.metadata,
                with_status.then(|| to_judge(&reply)).transpose()?,
            ))
        };
        self.call_with(&request, read).await
    }

    /// The object as an apply would leave it, or just its metadata.
    pub async fn dry_run_apply(
        &self,
        resource: &ApiResource,
        object: &Object,
        whole: bool,
    ) -> Result<Value, ApiError> {
        let params = PatchParams::apply(ADDON_MANAGER).force().dry_run();
        self.call(&apply_request(
            resource,
            object,
            &params,
            if whole { JSON } else { METADATA },
        )?)
        .await
    }

    /// The live object with `object` merged in and nothing removed, as a new field manager gets it.
    pub async fn dry_run_merge(
        &self,
        resource: &ApiResource,
        object: &Object,
    ) -> Result<Value, ApiError> {
        let params = PatchParams::apply("dry-run").force().dry_run();
        self.call(&apply_request(resource, object, &params, JSON)?)
            .await
    }

    /// Replaces the object, unless it has changed since it was read.
    pub async fn update(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value, ApiError> {
        let params = post_params(OWN_MANAGER, dry_run);
        let body = object.to_string().into_bytes();
        let request = Request::to(resource, &id.namespace, JSON, |api| {
            api.replace(&id.name, &params, body)
        })?;
        self.call(&request.masked_if(self.is_decrypted(id))).await
    }

    /// Whether the object would be accepted if none had its name. The server validates and admits
    /// before it looks at the name, so "already exists" means yes.
    pub async fn dry_run_create(
        &self,
        resource: &ApiResource,
        object: &Object,
    ) -> Result<(), ApiError> {
        match self.post(resource, object, true).await {
            Err(error) if error.rejection() != Rejection::Conflict => Err(error),
            _ => Ok(()),
        }
    }

    /// Creates one of our own objects, in which the server need not look for stray fields.
    pub(super) async fn create_own<T: DeserializeOwned>(
        &self,
        resource: &ApiResource,
        object: &Object,
    ) -> Result<T, ApiError> {
        self.call(&create_request(
            resource,
            object,
            false,
            ValidationDirective::Ignore,
        )?)
        .await
    }

    /// Creates one of our own objects, unless it is there.
    pub(super) async fn create_if_absent(
        &self,
        resource: &ApiResource,
        object: &Object,
    ) -> Result<(), ApiError> {
        match self.create_own::<IgnoredAny>(resource, object).await {
            Err(error)
                if error
                    .status()
                    .is_none_or(|status| !status.is_already_exists()) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn create_or_replace(
        &self,
        resource: &ApiResource,
        object: &Object,
    ) -> Result<(), ApiError> {
        match self.post(resource, object, false).await {
            Err(error) if error.status().is_some_and(|it| it.is_already_exists()) => self
                .update(resource, &object.id, &object.value(), false)
                .await
                .map(drop),
            created => created.map(drop),
        }
    }

    pub(super) async fn post(
        &self,
        resource: &ApiResource,
        object: &Object,
        dry_run: bool,
    ) -> Result<IgnoredAny, ApiError> {
        // An apply always refuses unknown fields, so this does too.
        self.call(&create_request(
            resource,
            object,
            dry_run,
            ValidationDirective::Strict,
        )?)
        .await
    }

    /// Changes an object's metadata, and never creates one.
    pub async fn patch_metadata(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        manager: &str,
        metadata: Value,
    ) -> Result<(), ApiError> {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let request = Request::to(resource, &id.namespace, METADATA, |api| {
            api.patch(&id.name, &PatchParams::apply(manager), &patch)
        })?;
        let request = request.masked_if(self.is_decrypted(id));
        self.call::<IgnoredAny>(&request).await.map(drop)
    }

    pub async fn patch_status(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        patch: Value,
    ) -> Result<(), ApiError> {
        let params = PatchParams::apply(OWN_MANAGER);
        let request = Request::to(resource, &id.namespace, METADATA, |api| {
            api.patch_subresource("status", &id.name, &params, &Patch::Merge(patch))
        })?;
        self.call::<IgnoredAny>(&request).await.map(drop)
    }

    pub async fn annotate(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        annotations: &Value,
    ) -> Result<(), ApiError> {
        self.patch_metadata(
            resource,
            id,
            OWN_MANAGER,
            json!({"annotations": annotations}),
        )
        .await
    }

    /// Replaces the object's `managedFields` with what `rewrite` gives, if it gives anything.
    pub async fn rewrite_managers(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        live: &Metadata,
        rewrite: impl Fn(&Metadata) -> Option<Vec<ManagedFieldsEntry>>,
    ) -> Result<(), ApiError> {
        let mut fresh;
        let mut live = live;
        for attempts_left in (0..CONFLICT_ATTEMPTS).rev() {
            let Some(entries) = rewrite(live) else {
                break;
            };
            let metadata =
                json!({"resourceVersion": live.resource_version, "managedFields": entries});
            match unless_absent(
                self.patch_metadata(resource, id, ADDON_MANAGER, metadata)
                    .await,
            ) {
                Err(error) if error.rejection() == Rejection::Conflict && attempts_left > 0 => {}
                done => return done.map(drop),
            }
            let Some(found) = self.metadata(resource, id).await? else {
                break;
            };
            fresh = found;
            live = &fresh;
        }
        Ok(())
    }

    /// Deletes the object if it still is the one with this UID and, if one is given, this version.
    pub async fn delete(
        &self,
        resource: &ApiResource,
        id: &ObjectId,
        uid: &str,
        version: Option<&str>,
    ) -> Result<(), ApiError> {
        let preconditions = Preconditions {
            uid: Some(uid.to_owned()),
            resource_version: version.map(str::to_owned),
        };
        // By default a Job's pods would be left behind.
        let params = DeleteParams::background().preconditions(preconditions);
        let request = Request::to(resource, &id.namespace, JSON, |api| {
            api.delete(&id.name, &params)
        })?;
        // A policy that refuses a delete can quote the object too.
        let request = request.masked_if(self.is_decrypted(id));
        unless_absent(self.call::<IgnoredAny>(&request).await).map(drop)
    }

    /// Waits for finalizers to let a deleted object go, and says whether they did.
    pub async fn await_gone(&self, resource: &ApiResource, id: &ObjectId) -> bool {
        let has_gone = async || {
            self.metadata(resource, id)
                .await
                .ok()?
                .is_none_or(|live| !live.is_terminating())
                .then_some(())
        };
        self.poll(self.timeout(), has_gone).await.is_some()
    }

    /// Asks until `check` gives an answer, quickly at first. `None` if `patience` runs out.
    pub async fn poll<T>(
        &self,
        patience: Duration,
        mut check: impl AsyncFnMut() -> Option<T>,
    ) -> Option<T> {
        let start = tokio::time::Instant::now();
        loop {
            let answer = check().await;
            if answer.is_some() || start.elapsed() >= patience {
                return answer;
            }
            tokio::time::sleep(
                (start.elapsed() / 4).clamp(Duration::from_millis(15), Duration::from_secs(1)),
            )
            .await;
        }
    }
}
