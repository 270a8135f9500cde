$schema: /aws/account-1.yml
name: main

uid: "123456789012"
resourcesDefaultRegion: us-east-1
automationToken:
  path: secret/aws/main
  field: all
