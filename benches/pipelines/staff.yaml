pipeline: staff
steps:
  - load: ../meta-models/company.yaml
    source: erp
    from: ${data}/companies.csv
  - load: ../meta-models/staff.yaml
    source: crm
    from: ${data}/crm-staff.csv
  - load: ../meta-models/staff.yaml
    source: billing
    from: ${data}/billing-staff.csv
