//! The identity of the service that produced a measurement.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::Name;

/// The OpenTelemetry resource attributes of a service, which become labels on all its series.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity(Arc<BTreeMap<Name, Name>>);

impl Identity {
    /// The attribute that names the service.
    pub const SERVICE: &str = "service.name";
    /// The attribute that gives its version.
    pub const VERSION: &str = "service.version";
    /// The attribute that names the model.
    pub const MODEL: &str = "gen_ai.request.model";
    /// The attribute that names the Kubernetes namespace.
    #[doc(hidden)]
    pub const NAMESPACE: &str = "k8s.namespace.name";
    /// The attribute that sets a client's or a prefill server's view of a request apart.
    #[doc(hidden)]
    pub const ROLE: &str = "inferometer.role";
    /// The attribute by which an engine's spans say that a plugin records their requests too.
    #[doc(hidden)]
    pub const RECORDS_REQUESTS: &str = "inferometer.records_requests";
    /// The attributes that are labels without any configuration.
    #[doc(hidden)]
    pub const STANDARD: &[&str] = &[
        Self::SERVICE,
        Self::VERSION,
        Self::MODEL,
        Self::NAMESPACE,
        "k8s.pod.name",
    ];

    /// Overrides attributes with the values of `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`.
    /// The error is an entry of the latter that has no `=`.
    #[doc(hidden)]
    pub fn with_otel_settings<'a>(
        mut self,
        service_name: &str,
        resource_attributes: &'a str,
    ) -> Result<Self, &'a str> {
        for entry in resource_attributes
            .split(',')
            .filter(|entry| !entry.trim().is_empty())
        {
            let (key, value) = entry.split_once('=').ok_or(entry)?;
            let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy();
            self = self.with(key.trim(), &value);
        }
        Ok(self.with_service(service_name.trim()))
    }

    /// All attributes, as a value of `OTEL_RESOURCE_ATTRIBUTES`.
    #[doc(hidden)]
    pub fn to_otel_settings(&self) -> String {
        let entry = |(key, value)| {
            let value =
                percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC);
            format!("{key}={value}")
        };
        Vec::from_iter(self.iter().map(entry)).join(",")
    }

    /// Sets one attribute. An empty key or value changes nothing.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        if !key.is_empty() && !value.is_empty() {
            Arc::make_mut(&mut self.0).insert(key.into(), value.into());
        }
        self
    }

    /// Sets `service.name`.
    pub fn with_service(self, name: &str) -> Self {
        self.with(Self::SERVICE, name)
    }

    /// Sets `service.version`.
    pub fn with_version(self, version: &str) -> Self {
        self.with(Self::VERSION, version)
    }

    /// Sets `gen_ai.request.model`.
    pub fn with_model(self, model: &str) -> Self {
        self.with(Self::MODEL, model)
    }

    /// Keeps only the attributes whose key `keep` accepts.
    #[doc(hidden)]
    pub fn only(mut self, keep: impl Fn(&str) -> bool) -> Self {
        Arc::make_mut(&mut self.0).retain(|key, _| keep(key));
        self
    }

    /// Keeps only the [`STANDARD`](Self::STANDARD) attributes, since others may be private.
    #[doc(hidden)]
    pub fn only_standard(self) -> Self {
        self.only(|key| Self::STANDARD.contains(&key))
    }

    /// The value of one attribute.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| &**value)
    }

    /// The value of `service.name`.
    #[doc(hidden)]
    pub fn service(&self) -> Option<&Name> {
        self.0.get(Self::SERVICE)
    }

    /// Every attribute, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}
