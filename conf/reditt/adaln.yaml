# References enter by adaptive layer norm, in place of cross-attention.
variant: adaln
model: {conditioning: adaln}
