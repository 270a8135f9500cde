$schema: /app-sre/app-1.yml
name: shop

codeComponents:
- name: shop
  url: https://git.example.com/acme/shop
