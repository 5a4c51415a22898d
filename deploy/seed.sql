-- Made-up shops for compose.yaml. The MySQL image has already created the
-- database and the levee user when it runs this file.

CREATE TABLE shop (
  id         BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
  name       VARCHAR(128) NOT NULL,
  address    VARCHAR(255) NOT NULL,
  rating     DECIMAL(2, 1),
  updated_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP
);

INSERT INTO shop (name, address, rating) VALUES
  ('Sluice Gate Bakery', '1 Towpath Lane', 4.7),
  ('High Water Books', '12 Embankment Row', 4.4),
  ('The Dry Sock', '3 Floodplain Road', 3.9),
  ('Sandbag and Daughters', '48 Culvert Street', 4.1),
  ('Weir Noodles', '7 Millrace Yard', NULL);

-- Levee only reads: the table, and the binlog that tells it of changes.
REVOKE ALL PRIVILEGES, GRANT OPTION FROM 'levee'@'%';
GRANT SELECT ON shop.* TO 'levee'@'%';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'levee'@'%';
