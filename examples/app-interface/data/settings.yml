$schema: /app-interface/app-interface-settings-1.yml
name: settings

# New Kafka clusters go through External Resources v2.
terraformResourcesProviderExclusions:
- provider: msk
  excludeAllProvisioners: true
