//! The flags that say how `add addon` and `render channel` store Secrets.

use clap::Args;

use crate::addon::recipe::Secrets;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Secrets")]
pub struct SecretsFlags {
    /// Encrypt the values of Secrets for this age recipient; may be repeated [default: as the recipe or .sops.yaml says]
    #[arg(long, value_name = "RECIPIENT", value_delimiter = ',')]
    encrypt_to: Vec<String>,
    /// Write the values of Secrets in plain text
    #[arg(long, conflicts_with = "encrypt_to")]
    plain_secrets: bool,
}

impl SecretsFlags {
    /// What they say, or else what the recipe does.
    pub fn or(&self, stored: Secrets) -> Result<Secrets, &'static str> {
        let given = Secrets {
            encrypt_to: Vec::from_iter(self.encrypt_to.iter().map(|it| it.trim().to_owned())),
            plain_secrets: self.plain_secrets,
        };
        // It may be a private key, so neither clap nor `sops` must get to quote it.
        if given.encrypt_to.iter().any(|it| !Secrets::is_recipient(it)) {
            return Err(
                "--encrypt-to takes an age recipient, which starts with age1; `age-keygen -y FILE` prints that of a key",
            );
        }
        Ok(if given == Secrets::default() {
            stored
        } else {
            given
        })
    }
}
